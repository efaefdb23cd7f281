"""Running an engine, timed by CUDA events."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Mapping, Sequence

import numpy as np

from trtq.runtime.backend import Feeds, Lap
from trtq.runtime.errors import DeviceError, InputError
from trtq.runtime.trt.cuda import Buffer, Gpu
from trtq.runtime.trt.library import Library, numpy_type
from trtq.runtime.values import EngineInput, Shape


class TensorRtRunner:
    spins = False

    def __init__(self, library: Library, gpu: Gpu, engine: Any) -> None:
        trt = library.trt
        self._library, self._engine, self._stream = library, engine, gpu.stream()
        self._context = engine.create_execution_context()
        if self._context is None:
            raise DeviceError(f"TensorRT cannot start the engine. Free some memory.\n{library.explain()}")
        names = [engine.get_tensor_name(place) for place in range(engine.num_io_tensors)]
        for name in names:
            # Other formats pad and reorder the channels, and would overrun a buffer of the shape's size.
            if (layout := engine.get_tensor_format(name)) != trt.TensorFormat.LINEAR:
                raise InputError(
                    f"The engine's {name!r} has the format {layout.name}, and trtq copies plain arrays. "
                    "Build it without --inputIOFormats and --outputIOFormats."
                )
        self._inputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self._outputs = [name for name in names if name not in self._inputs]
        self._on_host = {
            name for name in names if engine.get_tensor_location(name) == trt.TensorLocation.HOST
        }
        self._types = {name: numpy_type(engine.get_tensor_dtype(name)) for name in names}
        self._buffers = {name: gpu.buffer() for name in names}
        self._allocator = _output_allocator(trt, self._buffers)
        self._shaped_by_data: set[str] = set()

    def inputs(self) -> list[EngineInput]:
        return [EngineInput(name, self._types[name].name, self._usual_shape(name)) for name in self._inputs]

    def inspect(self) -> str:
        """The inspector's JSON. It shows types and sizes only once the context has its input shapes."""
        for name in set(self._inputs) - self._on_host:
            self._context.set_input_shape(name, self._usual_shape(name))
        inspector = self._engine.create_engine_inspector()
        inspector.execution_context = self._context
        return inspector.get_engine_information(self._library.trt.LayerInformationFormat.JSON)

    def run(self, feeds: Feeds) -> dict[str, np.ndarray]:
        self.time(feeds)
        return {name: self._buffers[name].array.copy() for name in self._outputs}

    def time(self, feeds: Feeds) -> Lap:
        self._bind_inputs(feeds)
        self._bind_outputs()
        stream = self._stream
        stream.mark()
        for name in self._inputs:
            if name not in self._on_host:
                stream.upload(self._buffers[name])
        stream.mark()
        if not self._context.execute_async_v3(stream.handle):
            raise DeviceError(f"TensorRT failed to run the engine.\n{self._library.explain()}")
        stream.mark()
        for name in self._outputs:
            if name in self._shaped_by_data:
                self._buffers[name].hold(self._allocator.shapes[name], self._types[name])
            if name not in self._on_host:
                stream.download(self._buffers[name])
        stream.mark()
        copy_in, compute, copy_out = stream.finish()
        return Lap(copy_in + compute + copy_out, compute)

    def profile(self, runs: Sequence[Feeds]) -> dict[str, list[float]]:
        times: dict[str, list[float]] = defaultdict(list)

        class Profiler(self._library.trt.IProfiler):  # type: ignore[name-defined]
            def report_layer_time(self, layer_name: str, ms: float) -> None:
                times[layer_name].append(ms)

        self._context.profiler = self._profiler = Profiler()
        for feeds in runs:
            self.time(feeds)
        return times

    def _usual_shape(self, name: str) -> Shape:
        declared = tuple(self._engine.get_tensor_shape(name))
        return tuple(self._engine.get_tensor_profile_shape(name, 0)[1]) if -1 in declared else declared

    def _bind_inputs(self, feeds: Feeds) -> None:
        for name in self._inputs:
            if name not in feeds:
                raise InputError(f"The engine needs the input {name!r}; the samples have {', '.join(feeds)}.")
            values = feeds[name]
            if not self._context.set_input_shape(name, values.shape):
                raise InputError(
                    f"The engine does not take {name!r} with the shape {list(values.shape)}. "
                    f"Build it with a --shape or --batch that allows this.\n{self._library.explain()}"
                )
            self._bind(name, values.shape)
            staged = self._buffers[name].array
            staged[...] = values
            # TensorRT 8 binds INT64 as INT32.
            if staged.dtype != values.dtype and staged.dtype.kind != "f" and (staged != values).any():
                raise InputError(
                    f"{name!r} has values that the engine's {staged.dtype} cannot hold. Rescale them."
                )

    def _bind_outputs(self) -> None:
        for name in set(self._outputs) - self._shaped_by_data:
            shape = tuple(self._context.get_tensor_shape(name))
            if -1 in shape:
                self._shaped_by_data.add(name)
                self._context.set_output_allocator(name, self._allocator)
            else:
                self._bind(name, shape)

    def _bind(self, name: str, shape: Shape) -> None:
        buffer = self._buffers[name]
        address = buffer.hold(shape, self._types[name])
        self._context.set_tensor_address(name, buffer.array.ctypes.data if name in self._on_host else address)


def _output_allocator(trt: Any, buffers: Mapping[str, Buffer]) -> Any:
    """Serves outputs whose shape depends on the data, as those of NonZero and NMS do."""

    class Allocator(trt.IOutputAllocator):
        def __init__(self) -> None:
            super().__init__()
            self.shapes: dict[str, Shape] = {}

        def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
            return buffers[tensor_name].reserve(size)

        def reallocate_output_async(
            self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
        ) -> int:
            return buffers[tensor_name].reserve(size)

        def notify_shape(self, tensor_name: str, shape: Any) -> None:
            self.shapes[tensor_name] = tuple(shape)

    return Allocator()
