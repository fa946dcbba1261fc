/* A model as every command starts with it. */
#pragma once

#include "ir/ir.h"

/* Reads a model while no other run is replacing it, and infers its shapes. */
Model *open_model(const char *path, Error *err);
