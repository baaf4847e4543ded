#pragma once

#include <stdexcept>
#include <string>

namespace poplar {

struct poplar_error : std::runtime_error {
  explicit poplar_error(const std::string& message) : std::runtime_error(message) {}
};

/// A program is malformed: a copy between unequal sizes, or a predicate that is not a scalar.
struct control_program_error : poplar_error {
  using poplar_error::poplar_error;
};
/// A field is unconnected or connected to the wrong shape, or an object is of another graph.
struct graph_connection_error : poplar_error {
  using poplar_error::poplar_error;
};
/// Within one step, something writes an element that something else reads or writes.
struct graph_cycle_error : poplar_error {
  using poplar_error::poplar_error;
};
/// A tile needs more memory than it has.
struct graph_memory_allocation_error : poplar_error {
  using poplar_error::poplar_error;
};
/// Codelet source could not be read, compiled or loaded.
struct graph_program_compilation_error : poplar_error {
  using poplar_error::poplar_error;
};
/// An index, dimension or shape does not suit the tensor or field.
struct index_error : poplar_error {
  using poplar_error::poplar_error;
};
struct invalid_machine_model : poplar_error {
  using poplar_error::poplar_error;
};
struct invalid_option : poplar_error {
  using poplar_error::poplar_error;
};
struct invalid_tile_mapping : poplar_error {
  using poplar_error::poplar_error;
};
/// For programs that catch it: the profile counts vertices without an estimate instead.
struct missing_perf_estimate : poplar_error {
  using poplar_error::poplar_error;
};
/// For programs that catch it: every engine has a profile.
struct profiling_disabled : poplar_error {
  using poplar_error::poplar_error;
};
/// A vertex failed, or the engine is not loaded.
struct runtime_error : poplar_error {
  using poplar_error::poplar_error;
};
struct stream_connection_error : poplar_error {
  using poplar_error::poplar_error;
};
/// A host read or write has an unknown handle or a buffer of the wrong size.
struct tensor_io_state_error : poplar_error {
  using poplar_error::poplar_error;
};
struct type_error : poplar_error {
  using poplar_error::poplar_error;
};
struct unknown_field : poplar_error {
  using poplar_error::poplar_error;
};
struct unknown_vertex_type : poplar_error {
  using poplar_error::poplar_error;
};

}  // namespace poplar
