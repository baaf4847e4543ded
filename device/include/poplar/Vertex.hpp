#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "poplar/detail/Field.hpp"
#include "poplar/detail/Half.hpp"

// For codelet source. `operator[]` and `*` are checked: going beyond a field fails the run.
namespace poplar {

/// The simulator treats all layouts alike.
enum class VectorLayout : std::uint8_t {
  SPAN,
  SHORT_SPAN,
  ONE_PTR,
  SCALED_PTR32,
  SCALED_PTR64,
  SCALED_PTR128,
  COMPACT_PTR,
};

template <typename T, VectorLayout Layout = VectorLayout::SPAN, unsigned Alignment = 0,
          bool Interleaved = false>
class Vector;

namespace detail {

template <Access A, typename T>
using Element = typename std::conditional<A == Access::Input, const T, T>::type;

template <Access A, Nesting N, typename T, unsigned Alignment>
class Span {
 public:
  using value_type = T;

  Span() : row_() { announce(this, fieldType()); }
  explicit Span(Row row) : row_(row) {}
  static constexpr FieldType fieldType() { return {A, N, codeOf<T>(), Alignment}; }

  std::size_t size() const { return row_.size; }
  bool empty() const { return row_.size == 0; }
  Element<A, T>* data() const { return static_cast<Element<A, T>*>(row_.data); }
  Element<A, T>* begin() const { return data(); }
  Element<A, T>* end() const { return data() + row_.size; }
  Element<A, T>& operator[](std::size_t i) const {
    checkBounds(i, row_.size);
    return data()[i];
  }

 private:
  Row row_;
};

struct NoNumber {};

template <Access A, typename T>
class Field : private Span<A, Nesting::Scalar, T, 0> {
  using Base = Span<A, Nesting::Scalar, T, 0>;

 public:
  using Base::Base;
  using Base::fieldType;
  using typename Base::value_type;
  Field() = default;
  Field(const Field&) = default;
  // A field stays connected to its element, so it is written through `*`.
  Field& operator=(const Field&) = delete;

  Element<A, T>& operator*() const { return Base::operator[](0); }
  operator Element<A, T>&() const { return **this; }
  // C++ chains no two conversions, so a half needs its own way to arithmetic.
  operator typename std::conditional<std::is_same<T, half>::value, float, NoNumber>::type() const {
    return **this;
  }
};

template <Access A, typename T, VectorLayout Layout, unsigned Alignment, bool Interleaved>
class Field<A, Vector<T, Layout, Alignment, Interleaved>>
    : public Span<A, Nesting::Vector, T, Alignment> {
 public:
  using Span<A, Nesting::Vector, T, Alignment>::Span;
};

}  // namespace detail

template <typename T>
using Input = detail::Field<detail::Access::Input, T>;
/// What an output holds before the vertex writes it is undefined.
template <typename T>
using Output = detail::Field<detail::Access::Output, T>;
template <typename T>
using InOut = detail::Field<detail::Access::InOut, T>;

/// On its own, numbers that belong to the vertex, from `setInitialValue` or `setFieldSize`.
template <typename T, VectorLayout Layout, unsigned Alignment, bool Interleaved>
class Vector : public detail::Span<detail::Access::State, detail::Nesting::Vector, T, Alignment> {};

/// `Vector<Input<T>>` and `Vector<Input<Vector<T>>>`, and likewise for outputs. Entries are made
/// on demand; they are const so that `auto&` can bind them, which does not protect their elements.
template <detail::Access A, typename T, VectorLayout Layout, unsigned Alignment, bool Interleaved>
class Vector<detail::Field<A, T>, Layout, Alignment, Interleaved> {
 public:
  using value_type = detail::Field<A, T>;

  class iterator {
   public:
    iterator(const Vector* field, std::size_t i) : field_(field), i_(i) {}
    const value_type operator*() const { return (*field_)[i_]; }
    iterator& operator++() {
      ++i_;
      return *this;
    }
    bool operator==(const iterator& other) const { return i_ == other.i_; }
    bool operator!=(const iterator& other) const { return i_ != other.i_; }

   private:
    const Vector* field_;
    std::size_t i_;
  };

  Vector() : rows_() { detail::announce(this, fieldType()); }
  static constexpr detail::FieldType fieldType() {
    return {A,
            value_type::fieldType().nesting == detail::Nesting::Scalar ? detail::Nesting::Scalars
                                                                       : detail::Nesting::Vectors,
            value_type::fieldType().element, value_type::fieldType().alignment};
  }

  std::size_t size() const { return rows_.count; }
  bool empty() const { return rows_.count == 0; }
  iterator begin() const { return {this, 0}; }
  iterator end() const { return {this, size()}; }
  const value_type operator[](std::size_t i) const {
    detail::checkBounds(i, rows_.count);
    if (rows_.table != nullptr) return value_type(rows_.table[i]);
    auto* const first = static_cast<typename value_type::value_type*>(rows_.first.data);
    return value_type(detail::Row{first + (i * rows_.stride), rows_.first.size});
  }
  /// The elements from one entry to the next, if the field is connected to one matrix. An
  /// extension to Poplar.
  std::size_t stride() const { return rows_.stride; }

 private:
  detail::Rows rows_;
};

/// Runs on one worker: `bool compute()` or `void compute()`. Returning false fails the run.
class Vertex {};

/// Like a `Vertex`, but its estimate is for the whole tile.
class SupervisorVertex {};

/// `compute(unsigned workerId)` is called for each of the tile's workers, in turn.
class MultiVertex {
 public:
  static unsigned numWorkers() { return workers(); }
  static unsigned& workers() {
    static thread_local unsigned count = 1;
    return count;
  }
};

}  // namespace poplar
