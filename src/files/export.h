/* What a folder holds, as exporters and model hubs lay it out. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>

#define GENAI_CONFIG "genai_config.json"

bool is_folder(const char *path);

/* The .onnx files in a folder and up to three levels below it, relative to it and sorted. Hidden
 * folders are left out, and so are those that rewrite wrote. */
Strings find_models(Arena *arena, const char *folder);

/* A file that goes with the models: a tokenizer, a chat template, a configuration. */
typedef struct Companion {
    const char *name; /* in the result */
    const char *path;
} Companion;
typedef VEC(Companion) Companions;

/* Those of the folder, of the folders of `chosen` models, and of subfolders without models. A
 * folder without a config.json also gets those of the folder above, if that has one. */
Companions find_companions(Arena *arena, const char *folder, Strings chosen);

/* The path of the companion of that name, or NULL. */
const char *companion_named(Companions companions, const char *name);

/* A repository may hold whole exports in subfolders. If the chosen models are those of one, this
 * gives its folder, and makes their names relative to it. Otherwise it gives `folder`. */
const char *find_export(Arena *arena, const char *folder, Strings *chosen);
