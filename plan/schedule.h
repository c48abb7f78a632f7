#pragma once

#include "kiln/schedule.hpp"  // IWYU pragma: export
