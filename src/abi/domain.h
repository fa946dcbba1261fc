/* The ONNX domain of the operators in librewrite_ops. */
#pragma once

#define OWN_DOMAIN "rewrite"
