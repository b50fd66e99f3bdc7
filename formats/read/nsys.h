/* Imports the SQLite files that `nsys export --type sqlite` writes. */
#pragma once

#include "formats/read/importer.h"

extern const struct importer nsys_importer;
