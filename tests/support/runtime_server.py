"""Runs models for support/runtimes.py, on whichever ONNX Runtime comes first on Python's path.

usage: runtime_server.py DESCRIPTOR PROVIDER
Each request on the descriptor is a method of Server and its arguments.
"""

import importlib.util
import json
import sys
from multiprocessing.connection import Connection
from pathlib import Path

import onnxruntime as ort

CPU, WEBGPU, OPENVINO = (f"{name}ExecutionProvider" for name in ("CPU", "WebGpu", "OpenVINO"))
# Left to itself, OpenVINO rounds activations to bf16 or int8 on processors that gain from it.
EXACT = {"CPU": {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}}
PROVIDER_OPTIONS = {OPENVINO: {"device_type": "CPU", "load_config": json.dumps(EXACT)}}


class Server:
    def __init__(self, provider):
        self.provider, self.plugin_devices = provider, []
        if importlib.util.find_spec("onnxruntime_ep_webgpu"):
            import onnxruntime_ep_webgpu as plugin

            ort.register_execution_provider_library("webgpu", plugin.get_library_path())
            self.plugin_devices = [d for d in ort.get_ep_devices() if d.ep_name == provider][:1]

    def version(self):
        return ort.__version__

    def create_session(self, model, options):
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        if self.plugin_devices:
            options.add_provider_for_devices(self.plugin_devices, {})
            return ort.InferenceSession(model, options, enable_fallback=False)
        providers = [(self.provider, PROVIDER_OPTIONS.get(self.provider, {}))]
        return ort.InferenceSession(model, options, providers, enable_fallback=False)

    def load(self, path, optimize, ops_library=None):
        self.session = None  # It writes its profile now, and not over the next one's.
        options = ort.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, path
        if ops_library:
            options.register_custom_ops_library(ops_library)
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.session = self.create_session(path, options)

    def run(self, feed):
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, feed), strict=True))

    def place_cache(self, zeros, name_pairs, copier):
        """Puts each part of the cache on the device, as the output of a model that copies zeros.
        Not every release can allocate there in another way."""
        self.copier, self.cache = self.create_session(copier, ort.SessionOptions()), {}
        for names in name_pairs:
            binding = self.copier.io_binding()
            binding.bind_cpu_input("x", zeros)
            binding.bind_output("y", "webgpu" if self.provider == WEBGPU else "cpu")
            self.copier.run_with_iobinding(binding)
            (self.cache[names],) = binding.get_outputs()

    def run_in_place(self, feed):
        binding = self.session.io_binding()
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        for (past, present), value in self.cache.items():
            binding.bind_ortvalue_input(past, value)
            binding.bind_ortvalue_output(present, value)
        self.session.run_with_iobinding(binding)
        return {"logits": binding.get_outputs()[0].numpy().copy()}

    def kernels(self):
        """The provider and operator of each kernel that has run since loading."""
        events = json.loads(Path(self.session.end_profiling()).read_text())
        details = (event.get("args", {}) for event in events)
        return {(d["provider"], d["op_name"]) for d in details if "provider" in d}


def main():
    connection, server = Connection(int(sys.argv[1])), Server(sys.argv[2])
    while request := connection.recv():
        method, arguments = request
        try:
            connection.send((getattr(server, method)(*arguments), None))
        except Exception as error:  # The runtime's errors share no narrower base class.
            connection.send((None, f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    main()
