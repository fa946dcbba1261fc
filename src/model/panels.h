/* What a node of our own operators says of its weight. */
#pragma once

#include "model/weight.h"
#include "quant/dequantize.h"

bool has_known_layout(const Node *node);

/* False if it names no known format. */
bool read_panel_form(const WeightView *weight, PanelForm *form);
