#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "check.hpp"
#include "operands.hpp"

/// Masks as arguments, and results whose length is either exact or a given number of slots.
namespace isobatch::ops {

/// A checked mask. If there is none, every row counts.
class RowMask {
 public:
  RowMask(const Check& check, std::string_view name, const std::optional<ArrayView>& mask,
          std::int64_t rows) {
    if (!mask) return;
    check.flags(name, *mask, {rows});
    values_ = RawInput(*mask, DType::Bool);
  }

  /// Null if there is no mask.
  [[nodiscard]] const std::uint8_t* data() const {
    return static_cast<const std::uint8_t*>(values_.bytes());
  }
  bool operator[](std::int64_t row) const { return data() == nullptr || data()[row] != 0; }

 private:
  RawInput values_;
};

/// The length of a result, of which the first `used` entries hold something.
class Slots {
 public:
  /// `what` names the entries, in the plural.
  Slots(const Check& check, std::string_view what, std::int64_t used,
        std::optional<std::int64_t> slots)
      : used_(used), length_(slots.value_or(used)) {
    if (length_ < used) check.fail("there are ", used, " ", what, ", but ", length_, " slots");
    check.fits({2, length_}, DType::Int64);
  }

  [[nodiscard]] std::int64_t length() const { return length_; }

  /// Writes the last of `count` rows, or 0 if there are none, into the empty slots.
  void fill_with_last(std::int64_t count, std::int64_t* values) const {
    std::fill(values + used_, values + length_, std::max<std::int64_t>(count - 1, 0));
  }

  [[nodiscard]] Array mask() const {
    Output<bool> mask({length_});
    std::fill_n(std::fill_n(mask.data(), used_, true), length_ - used_, false);
    return mask.finish();
  }

 private:
  std::int64_t used_;
  std::int64_t length_;
};

}  // namespace isobatch::ops
