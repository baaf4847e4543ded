#include "../api/program_node.hpp"
#include "passes.hpp"

namespace poplar::detail {
namespace {

using Kind = ProgramNode::Kind;

void check_mapped(const GraphState& graph) {
  for (std::uint32_t v = 0; v < graph.variables.size(); ++v) {
    std::uint32_t begin = 0;
    for (const auto& [end, tile] : graph.variables[v].tiles.ranges()) {
      if (tile == kUnmapped) {
        fail<invalid_tile_mapping>("the elements [", begin, ", ", end, ") of ",
                                   graph.tensor_text(v), " are not mapped to a tile");
      }
      begin = end;
    }
  }
}

/// Turns programs into instructions. A compute set or copy is one step, however often it appears.
class Lowering {
 public:
  Lowering(const GraphState& graph, Executable& executable)
      : graph_(graph), executable_(executable) {}

  // NOLINTNEXTLINE(misc-no-recursion): programs have a limited depth.
  void append(const ProgramNode* node, Instructions& out) {
    if (node == nullptr) return;
    if (node->kind == Kind::Sequence) {
      for (const auto& child : node->children) append(child.get(), out);
      return;
    }
    Instruction instruction{.count = node->count};
    if (node->kind != Kind::Repeat) instruction.step = step_of(*node);
    if (node->kind == Kind::Repeat) instruction.kind = Instruction::Kind::Repeat;
    if (!node->children.empty()) append(node->children[0].get(), instruction.body);
    if (node->kind == Kind::If) {
      instruction.kind = Instruction::Kind::If;
      append(node->children[1].get(), instruction.otherwise);
    }
    if (node->kind != Kind::Repeat || !instruction.body.empty())
      out.push_back(std::move(instruction));
  }

 private:
  std::uint32_t step_of(const ProgramNode& node) {
    const void* key = &node;
    if (node.kind == Kind::Execute) {
      graph_.check_owner(node.handle.graph, "compute set");
      key = &graph_.compute_sets[node.handle.index];
    }
    const auto [found, is_new] = steps_.try_emplace(key, executable_.steps.size());
    if (is_new) {
      executable_.steps.push_back(
          node.kind == Kind::Execute
              ? place_vertices(graph_, executable_.codelets, graph_.compute_sets[node.handle.index])
              : transfer(node));
      estimate_costs(graph_, executable_.codelets, executable_.steps.back());
    }
    return found->second;
  }

  [[nodiscard]] std::string name_of(const Region& region) const {
    return region.blocks.empty() ? "nothing" : graph_.variables[region.blocks[0].variable].name;
  }

  [[nodiscard]] const Stream& checked_stream(const ProgramNode& node, const Tensor& tensor) const {
    graph_.check_owner(node.handle.graph, "stream");
    const Stream& stream = graph_.streams[node.handle.index];
    const std::string name = "the stream " + quote(stream.handle);
    if (stream.is_to_host != (node.kind == Kind::ToHost)) {
      fail<control_program_error>(name, " is copied against its direction");
    }
    if (stream.type != tensor.elementType()) {
      fail<type_error>(name, " has the type ", stream.type, " and its tensor ",
                       tensor.elementType());
    }
    if (stream.size != tensor.numElements()) {
      fail<control_program_error>(name, " has ", stream.size, " elements and its tensor the shape ",
                                  tensor.shapeToString());
    }
    return stream;
  }

  [[nodiscard]] Step transfer(const ProgramNode& node) const {
    Step step;
    if (node.kind != Kind::FromHost) step.reads = graph_.region_of(node.source);
    if (node.kind == Kind::FromHost || node.kind == Kind::Copy) {
      step.writes = graph_.writable_region_of(node.destination, "a Copy");
    }
    const auto describe = [&](StepKind kind, const std::string& name) {
      step.profile.kind = kind;
      step.profile.name = node.name.empty() ? name : node.name;
    };
    step.stream = node.handle.index;
    if (node.kind == Kind::Copy) {
      describe(StepKind::Copy, name_of(step.reads) + " to " + name_of(step.writes));
    } else if (node.kind == Kind::FromHost) {
      describe(StepKind::FromHost, checked_stream(node, node.destination).handle);
    } else if (node.kind == Kind::ToHost) {
      describe(StepKind::ToHost, checked_stream(node, node.source).handle);
    } else if (node.kind == Kind::If) {
      describe(StepKind::Branch, name_of(step.reads));
    } else {
      describe(StepKind::Print, "");
      step.printed_shape = node.source.shape();
    }
    return step;
  }

  const GraphState& graph_;
  Executable& executable_;
  std::unordered_map<const void*, std::uint32_t> steps_;
};

}  // namespace

Executable compile(const GraphState& graph, ArrayRef<program::Program> programs) {
  check_mapped(graph);
  Executable executable;
  executable.codelets = find_codelets(graph);
  Lowering lowering(graph, executable);
  for (const program::Program& program : programs) {
    lowering.append(program.node().get(), executable.programs.emplace_back());
  }
  executable.footprint.target = graph.target;
  plan_memory(graph, executable);
  executable.initial_values = graph.initial_values;
  executable.streams = graph.streams;
  executable.host_writes = graph.host_writes;
  executable.host_reads = graph.host_reads;
  return executable;
}

}  // namespace poplar::detail
