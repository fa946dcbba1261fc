/* Which of a folder's models a command is for. */
#pragma once

#include "job/job.h"

/* Those that --model names, or all; relative to the folder. Fails if there is none. */
MUST_CHECK bool choose_models(Job *job, const char *folder, Strings *models);

/* Fails, and names them, if some are variants of one model, such as model.onnx and model_q4.onnx.
 */
MUST_CHECK bool check_no_variants(Job *job, const char *folder, Strings models);
