#pragma once

#include <cstdint>
#include <string>

#include "python_support.hpp"

namespace isobatch::python {

/// Keeps the memory of a PyTorch storage alive, whatever happens to the storage.
///
/// A reference to a tensor or its storage is not enough: `share_memory_` and `resize_` give the
/// storage new memory and free the old, which a prefetcher may be reading. PyTorch's c10 library
/// can make that memory reference-counted. It is found at run time, so nothing is linked.
class StoragePinner {
 public:
  /// `library` is the path of the c10 library, which PyTorch has loaded.
  explicit StoragePinner(const std::string& library);

  [[nodiscard]] bool is_available() const { return share_ != nullptr; }
  /// Takes the address of a `c10::StorageImpl`. Its present memory lives as long as the result.
  [[nodiscard]] py::capsule pin(std::uintptr_t storage) const;

 private:
  struct Storage;

  Storage (*share_)(const Storage&) = nullptr;
};

}  // namespace isobatch::python
