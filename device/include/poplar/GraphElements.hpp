#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

namespace poplar {
namespace detail {

/// Names one thing in one graph. Graphs are numbered from 1.
struct Handle {
  Handle() = default;
  Handle(std::uint32_t owner, std::uint32_t position) : graph(owner), index(position) {}

  std::uint32_t graph = 0;
  std::uint32_t index = 0;
};

}  // namespace detail

/// Vertices that run in one step.
class ComputeSet {
 public:
  ComputeSet() = default;
  explicit ComputeSet(detail::Handle id) : handle_(id) {}

  unsigned getId() const { return handle_.index; }
  detail::Handle handle() const { return handle_; }

 private:
  detail::Handle handle_;
};

/// A field of a vertex, or one entry of a field that is a `Vector`.
class FieldRef {
 public:
  FieldRef(detail::Handle owner, std::string field) : vertex_(owner), name_(std::move(field)) {}

  FieldRef operator[](std::size_t i) const;

  detail::Handle vertex() const { return vertex_; }
  const std::string& name() const { return name_; }
  bool isIndexed() const { return isIndexed_; }
  std::size_t getIndex() const { return index_; }

 private:
  detail::Handle vertex_;
  std::string name_;
  bool isIndexed_ = false;
  std::size_t index_ = 0;
};

class VertexRef {
 public:
  VertexRef() = default;
  explicit VertexRef(detail::Handle id) : handle_(id) {}

  FieldRef operator[](const std::string& field) const { return {handle_, field}; }
  unsigned getId() const { return handle_.index; }
  detail::Handle handle() const { return handle_; }

 private:
  detail::Handle handle_;
};

/// A queue between the host and the device. One `program::Copy` moves one entry.
class DataStream {
 public:
  DataStream() = default;
  DataStream(detail::Handle position, std::string name) : id_(position), name_(std::move(name)) {}

  const std::string& handle() const { return name_; }
  detail::Handle id() const { return id_; }

 private:
  detail::Handle id_;
  std::string name_;
};

}  // namespace poplar
