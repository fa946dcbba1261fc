/* The ONNX domain of the operators in librewrite_ops.so. */
#pragma once

#define OWN_DOMAIN "rewrite"
