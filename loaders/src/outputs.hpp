#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "isobatch/loaders/batch.hpp"

namespace isobatch {

/// A smaller batch is written before another thread could wake up and help.
inline constexpr std::int64_t kParallelBytes = 2 << 20;
inline constexpr std::int64_t kBytesPerTask = 512 << 10;

const Schema& checked(const std::shared_ptr<const Schema>& schema);
void check_outputs(const Schema& schema, std::span<const Output> outputs);

/// Gives memory to arrays that have their dtypes and shapes, and returns the bytes of all.
std::int64_t allocate_arrays(Batch& batch, const BufferPool& pool);

}  // namespace isobatch
