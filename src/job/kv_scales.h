/* --kv-cache-scale-file: {"scales": {"k_scales": [...], "v_scales": [...]}} */
#pragma once

#include "engine/settings.h"

const KvScales *read_kv_scales(const char *path, Arena *arena, Error *err);
