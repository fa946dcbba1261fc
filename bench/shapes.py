"""The MatMuls that the kernels are measured on, as (K, N)."""

# Hidden size, width of the queries, width of the keys, and intermediate size.
MODELS = {
    "Qwen3-0.6B": (1024, 2048, 1024, 3072),
    "Qwen3-4B": (2560, 4096, 1024, 9728),
    "Qwen3-8B": (4096, 4096, 1024, 12288),
    "Qwen3-14B": (5120, 5120, 1024, 17408),
    "Qwen3-32B": (5120, 8192, 1024, 25600),
    "Llama-3.2-1B": (2048, 2048, 512, 8192),
    "Llama-3.2-3B": (3072, 3072, 1024, 8192),
    "Llama-3-70B": (8192, 8192, 1024, 28672),
}
HEAD = (4096, 151936)
ROUTERS = ((6144, 128), (3072, 256))
ROWS = (1, 6, 8, 12, 16, 17, 32, 64, 128, 256)


def projections(model: str) -> list[tuple[int, int]]:
    hidden, queries, keys, inner = MODELS[model]
    shapes = (hidden, queries), (queries, hidden), (hidden, keys), (hidden, inner), (inner, hidden)
    return list(dict.fromkeys(shapes))


EIGHT_B = [*projections("Qwen3-8B"), HEAD]
ALL = [*dict.fromkeys(shape for model in MODELS for shape in projections(model)), HEAD]
