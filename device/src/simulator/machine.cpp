#include "machine.hpp"

#include <algorithm>
#include <iomanip>

#include "isobatch/core/parallel.hpp"
#include "isobatch/core/rounding.hpp"

namespace poplar::detail {
namespace {

std::size_t aligned(std::size_t offset, std::size_t alignment) {
  return isobatch::divide_up(offset, alignment) * alignment;
}

void print_tensor(std::ostream& out, const Step& step, const std::byte* data) {
  const std::vector<std::size_t>& shape = step.printed_shape;
  const Type type = step.reads.type;
  const std::size_t size = count_elements(step.reads.blocks);
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << std::fixed << std::setprecision(type.isFloatingPoint() ? 7 : 0);
  if (!step.profile.name.empty()) text << step.profile.name << ": ";
  // How many of the innermost dimensions start at element i.
  const auto starting_at = [&](std::size_t i) {
    std::size_t count = 0;
    for (; count < shape.size() && i % shape.rbegin()[count] == 0; ++count)
      i /= shape.rbegin()[count];
    return count;
  };
  if (size == 0) text << "[]";
  for (std::size_t i = 0; i < size; ++i) {
    const std::size_t opened = starting_at(i);
    for (std::size_t d = shape.size() - opened; d < shape.size(); ++d) {
      text << (d > 0 ? '\n' + std::string(d, ' ') : "") << '[';
    }
    if (opened == 0 && i > 0) text << ' ';
    text << number_at(data + (i * size_of(type)), type.code());
    for (std::size_t closed = 1; closed <= starting_at(i + 1); ++closed) {
      text << (closed > 1 ? '\n' + std::string(shape.size() - closed, ' ') : "") << ']';
    }
  }
  out << text.str() << '\n';
}

}  // namespace

/// The objects of one compute set, with their fields pointing at their data.
class LoadedVertices {
 public:
  LoadedVertices(const Executable& executable, const Step& step, const Storage& storage)
      : executable_(executable),
        step_(step),
        storage_(storage),
        values_(zeroed_buffer(step.set.values.size())) {
    std::ranges::copy(step.set.values, values_.get());
    std::size_t bytes = 0;
    std::size_t rows = 0;
    for (const PlacedVertex& vertex : step.set.vertices) {
      bytes = aligned(bytes, type_of(vertex).alignment) + type_of(vertex).size;
      for (const RowTable& table : vertex.tables) rows += table.rows;
    }
    memory_ = zeroed_buffer(bytes);
    rows_.reserve(rows);
    bytes = 0;
    for (const PlacedVertex& vertex : step.set.vertices) {
      bytes = aligned(bytes, type_of(vertex).alignment);
      load(vertex, memory_.get() + bytes);
      bytes += type_of(vertex).size;
    }
  }
  LoadedVertices(const LoadedVertices&) = delete;
  LoadedVertices& operator=(const LoadedVertices&) = delete;
  ~LoadedVertices() {
    for (std::size_t i = 0; i < objects_.size(); ++i) {
      type_of(step_.set.vertices[i]).destroy(objects_[i].address);
    }
  }

  /// Every task runs to its first failure, so the one that is reported is always the same.
  void run() const {
    const std::vector<std::size_t>& tasks = step_.set.tasks;
    std::vector<std::string> failures(tasks.size() - 1);
    isobatch::parallel_for(std::ssize(failures), [&](std::int64_t task) {
      const isobatch::Buffer scratch = isobatch::allocate_buffer(scratch_bytes_);
      for (std::size_t i = tasks[task]; i < tasks[task + 1] && failures[task].empty(); ++i) {
        const std::string reason = attempt(objects_[i], scratch.get());
        if (reason.empty()) continue;
        const PlacedVertex& vertex = step_.set.vertices[i];
        failures[task] =
            vertex_text(vertex, executable_.codelets[vertex.codelet], step_.profile.name) + reason;
      }
    });
    for (const std::string& failure : failures) {
      if (!failure.empty()) throw runtime_error(failure);
    }
  }

 private:
  struct Staged {
    const Port* port;
    Row* row;
    std::size_t scratch_offset;
  };
  struct Object {
    void* address;
    bool (*compute)(void*, unsigned);
    std::vector<Staged> staged;
  };

  [[nodiscard]] const CodeletType& type_of(const PlacedVertex& vertex) const {
    return executable_.codelets[vertex.codelet].type;
  }

  void load(const PlacedVertex& vertex, std::byte* address) {
    type_of(vertex).construct(address);
    objects_.push_back({address, type_of(vertex).compute, {}});
    for (const Port& number : vertex.numbers) {
      std::memcpy(address + number.offset, values_.get() + number.first, number.bytes());
    }
    Row* const rows = rows_.data() + rows_.size();
    for (const RowTable& table : vertex.tables) {
      rows_.resize(rows_.size() + table.rows);
      *reinterpret_cast<Rows*>(address + table.offset) = {
          {}, table.rows, 0, rows + table.first_row};
    }
    std::size_t scratch = 0;
    for (const Port& port : vertex.ports) {
      std::byte* const field = address + port.offset;
      if (port.is_matrix) *reinterpret_cast<Rows*>(field) = {{}, port.rows, port.stride, nullptr};
      Row* const row = port.table_row == FieldSetting::kWhole ? reinterpret_cast<Row*>(field)
                                                              : rows + port.table_row;
      *row = {nullptr, port.width};
      if (port.access == Access::State) {
        row->data = values_.get() + port.first;
      } else if (port.is_staged) {
        objects_.back().staged.push_back({&port, row, scratch});
        scratch += aligned(port.bytes(), isobatch::kBufferAlignment);
      } else if (port.num_blocks > 0) {
        row->data = storage_.address(step_.set.blocks[port.first], port.item_size);
      }
    }
    scratch_bytes_ = std::max(scratch_bytes_, scratch);
  }

  /// The reason, if the vertex fails.
  std::string attempt(const Object& object, std::byte* scratch) const {
    // Outputs are fetched too: an element that the vertex skips must not depend on the thread.
    for (const auto& [port, row, offset] : object.staged) {
      row->data = scratch + offset;
      storage_.read(step_.set.blocks_of(*port), port->item_size, scratch + offset);
    }
    try {
      const unsigned workers = executable_.footprint.target.getNumWorkerContexts();
      if (!object.compute(object.address, workers)) return " returned false";
    } catch (const OutOfBounds& error) {
      return message(" used element ", error.index, " of a field that has ", error.size);
    } catch (const std::exception& error) {
      return message(": ", error.what());
    } catch (...) {
      return " threw an exception";
    }
    for (const auto& [port, row, offset] : object.staged) {
      if (port->access == Access::Input) continue;
      storage_.write(step_.set.blocks_of(*port), port->item_size, scratch + offset);
    }
    return {};
  }

  const Executable& executable_;
  const Step& step_;
  const Storage& storage_;
  isobatch::Buffer values_;
  isobatch::Buffer memory_;
  /// Never grows beyond what is reserved, since fields point into it.
  std::vector<Row> rows_;
  std::vector<Object> objects_;
  std::size_t scratch_bytes_ = 0;
};

Machine::Machine(const Executable& executable)
    : executable_(executable), storage_(executable), executions_(executable.steps.size()) {
  for (const auto& [region, bytes] : executable.initial_values) {
    if (bytes.size() == region.bytes()) {
      write(region, bytes.data());
      continue;
    }
    for (const Block& block : region.blocks) {
      Storage::copy_rows(bytes.data(), 0, storage_.address(block, bytes.size()), bytes.size(),
                         bytes.size(), block.length);
    }
  }
  for (const Step& step : executable.steps) {
    vertices_.push_back(step.profile.kind == StepKind::Compute
                            ? std::make_unique<LoadedVertices>(executable, step, storage_)
                            : nullptr);
  }
}

Machine::~Machine() = default;

void Machine::read(const Region& region, std::byte* out) const {
  storage_.read(region.blocks, size_of(region.type), out);
}

void Machine::write(const Region& region, const std::byte* in) const {
  Bytes truths;
  if (region.type == BOOL) {
    // Any byte but 0 and 1 would be undefined behaviour in a codelet.
    truths.assign(in, in + region.bytes());
    for (std::byte& truth : truths) truth = std::min(truth, std::byte{1});
    in = truths.data();
  }
  storage_.write(region.blocks, size_of(region.type), in);
}

std::byte* Machine::fetch(const Step& step) {
  scratch_.resize(std::max(scratch_.size(), step.reads.bytes() + step.writes.bytes()));
  read(step.reads, scratch_.data());
  return scratch_.data();
}

void Machine::stream(const Step& step, StreamEnd& end) {
  const bool is_to_host = step.profile.kind == StepKind::ToHost;
  if (!end.is_connected) {
    fail<stream_connection_error>("the stream ", quote(executable_.streams[step.stream].handle),
                                  " is not connected");
  }
  std::byte* entry = end.begin + end.position;
  if (end.callback) {
    entry = fetch(step);
    end.callback(entry);
  } else if (end.bytes > 0) {
    end.position = (end.position + step.profile.host_bytes) % end.bytes;
    if (is_to_host) read(step.reads, entry);
  }
  if (!is_to_host) write(step.writes, entry);
}

void Machine::take(std::uint32_t number, Host& host) {
  const Step& step = executable_.steps[number];
  switch (step.profile.kind) {
    case StepKind::Compute: vertices_[number]->run(); break;
    case StepKind::Copy: {
      const Blocks& from = step.reads.blocks;
      const Blocks& to = step.writes.blocks;
      const std::size_t size = size_of(step.reads.type);
      const bool is_direct = !from.empty() && is_contiguous(from) &&
                             std::ranges::count(to, from[0].variable, &Block::variable) == 0;
      storage_.write(to, size, is_direct ? storage_.address(from[0], size) : fetch(step));
      break;
    }
    case StepKind::FromHost:
    case StepKind::ToHost: stream(step, host.streams[step.stream]); break;
    case StepKind::Print: print_tensor(*host.printed, step, fetch(step)); break;
    case StepKind::Branch: fetch(step); break;
  }
  ++executions_[number];
}

// NOLINTNEXTLINE(misc-no-recursion): programs have a limited depth.
void Machine::run(const Instructions& program, Host& host) {
  for (const Instruction& instruction : program) {
    if (instruction.kind == Instruction::Kind::Repeat) {
      for (unsigned i = 0; i < instruction.count; ++i) run(instruction.body, host);
      continue;
    }
    take(instruction.step, host);
    if (instruction.kind == Instruction::Kind::If) {
      const Type type = executable_.steps[instruction.step].reads.type;
      const bool is_true = number_at(scratch_.data(), type.code()) != 0;
      run(is_true ? instruction.body : instruction.otherwise, host);
    }
  }
}

}  // namespace poplar::detail
