#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <vector>

namespace poplar {

/// Borrows consecutive values for the length of a call.
template <typename T>
class ArrayRef {
 public:
  ArrayRef() = default;
  ArrayRef(const T* first, std::size_t count) : data_(first), size_(count) {}
  ArrayRef(std::initializer_list<T> values) : ArrayRef(values.begin(), values.size()) {}
  ArrayRef(const std::vector<T>& values) : ArrayRef(values.data(), values.size()) {}
  template <std::size_t N>
  ArrayRef(const std::array<T, N>& values) : ArrayRef(values.data(), N) {}

  const T* data() const { return data_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  const T& operator[](std::size_t i) const { return data_[i]; }

 private:
  const T* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace poplar
