/* Visits the fields of a model file without holding any of them. */
#pragma once

#include "io/cursor.h"

/* `known` is NULL if the message's schema lacks the field. Returns whether to go on. May use the
 * cursor. */
typedef bool VisitField(void *context, Cursor *cursor, const ProtobufCMessageDescriptor *schema,
                        const ProtobufCFieldDescriptor *known, Field field);

/* Visits each field before those within it, but not the elements of tensors. Stops without a word
 * where the file turns out damaged or nested too deeply. */
void walk_model(const Source *source, VisitField *visit, void *context);
