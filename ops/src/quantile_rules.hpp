#pragma once

#include <cmath>

#include "check.hpp"
#include "isobatch/ops/quantile.hpp"

namespace isobatch::ops {

/// `dtype` is that of the result.
inline void check_quantiles(const Check& check, const Quantiles& quantiles, DType dtype) {
  if (quantiles.q.empty()) check.fail("q must hold at least one quantile");
  for (const double q : quantiles.q) {
    if (std::isnan(q) || q < 0 || q > 1) check.fail("q must be in [0, 1], not ", q);
  }
  if (!encode(quantiles.fill_value, dtype)) {
    check.fail(name_of(dtype), " cannot hold the fill_value ", quantiles.fill_value);
  }
}

}  // namespace isobatch::ops
