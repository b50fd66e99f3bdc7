/* Imports the JSON that PyTorch's profiler writes through Kineto. A file is one process. */
#pragma once

#include "formats/read/importer.h"

extern const struct importer kineto_importer;
