#pragma once

#include "templates/template.h"

namespace kiln::templates {

/// Each thread computes its own outputs, with no reduction or with serial ones. It is the fallback for any group.
extern const Template kMap;
/// Each thread computes a patch of outputs, whose reductions share what it loads: stencils, pooling, thin convolutions.
extern const Template kWindow;
/// Long reductions, shared among the threads of a work-group and split among work-groups.
extern const Template kReduce;
/// Reductions whose results are spread back over their row, which stays in registers where it can.
extern const Template kRows;
/// The same, while it adds up sums across the rows, as the gradient of a norm needs.
extern const Template kTotals;
/// On a CPU, long rows that lie side by side: their reductions, and then a map.
extern const Template kColumns;
/// Sums of products as matrix products on tensor cores: convolutions, their gradients, batched matrix products.
extern const Template kContraction;
/// The same on a CPU, in blocks that fit its caches and registers. The terms may be any function of two elements.
extern const Template kBlocked;
/// Sums of products with many taps for each channel, as the filter gradient of a depthwise convolution, on tensor
/// cores.
extern const Template kDiagonal;
/// Running reductions along an index, at linear cost.
extern const Template kScan;
/// Reductions whose terms each name their result, as in a histogram, at linear cost.
extern const Template kScatter;

}  // namespace kiln::templates
