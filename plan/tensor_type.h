#pragma once

#include "kiln/tensor_type.hpp"  // IWYU pragma: export
