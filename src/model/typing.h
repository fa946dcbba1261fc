/* Types a whole model, with what its Interface says about the sizes of its inputs. */
#pragma once

#include "ir/ir.h"

/* Gives every value a type that holds for every call that the model accepts. It assumes only this,
 * of a decoder with a KV cache: an input's axis that is named like the tokens' batch axis has that
 * size; the same goes for their sequence axis and the other ids; and a cache has the head count and
 * head size of what is appended to it. */
void infer_shapes(Model *model);

typedef bool GenerationVisitor(const Dim sizes[ROLE_COUNT], void *context);

/* Calls `visit`, and returns its result. For that call alone, the model has the sharper shapes of a
 * generation loop: one batch size, KV caches of one length, and a mask that covers them and the new
 * tokens. Those shapes may guide only rewrites that assume such a loop themselves. Afterwards every
 * value has its old type again. The Interface must have tokens. */
bool with_generation_shapes(Model *model, GenerationVisitor *visit, void *context);
