#include <algorithm>

#include "program_node.hpp"
#include "values.hpp"

namespace poplar::program {
namespace {

using detail::fail;
using detail::ProgramNode;
using Kind = ProgramNode::Kind;
using Child = std::shared_ptr<const ProgramNode>;

constexpr std::size_t kMostNodes = std::size_t{1} << 22;
constexpr unsigned kMostDepth = 256;

void adopt(ProgramNode& parent, const Child& child) {
  if (child) {
    if (parent.size + child->size > kMostNodes) {
      fail<control_program_error>("a program cannot have more than 2^22 steps: use Repeat");
    }
    if (child->depth >= kMostDepth) {
      fail<control_program_error>("programs cannot be nested more than ", kMostDepth, " deep");
    }
    parent.size += child->size;
    parent.depth = std::max(parent.depth, child->depth + 1);
  }
  parent.children.push_back(child);
}

}  // namespace

Program::Program(ProgramNode contents)
    : node_(std::make_shared<ProgramNode>(std::move(contents))) {}

Sequence::Sequence(std::initializer_list<Program> programs, const DebugContext&) {
  for (const Program& program : programs) add(program);
}

void Sequence::add(const Program& program) {
  const Child added = program.node();
  if (!added) return;
  if (!node_) node_ = std::make_shared<ProgramNode>();
  if (node_.use_count() > 1) node_ = std::make_shared<ProgramNode>(*node_);
  if (added->kind != Kind::Sequence) {
    adopt(*node_, added);
    return;
  }
  for (const Child& child : added->children) adopt(*node_, child);
}

Copy::Copy(const Tensor& src, const Tensor& dst, bool, const DebugContext& debugContext)
    : Program({Kind::Copy, debugContext.getPathName(), src, dst}) {
  if (src.elementType() != dst.elementType()) {
    fail<type_error>("Copy: the source has the type ", src.elementType(), " and the destination ",
                     dst.elementType());
  }
  if (src.numElements() != dst.numElements()) {
    fail<control_program_error>("Copy: the source has the shape ", src.shapeToString(),
                                " and the destination ", dst.shapeToString());
  }
}

Copy::Copy(const DataStream& stream, const Tensor& dst, bool, const DebugContext& debugContext)
    : Program({Kind::FromHost, debugContext.getPathName(), {}, dst, stream.id()}) {}

Copy::Copy(const Tensor& src, const DataStream& stream, bool, const DebugContext& debugContext)
    : Program({Kind::ToHost, debugContext.getPathName(), src, {}, stream.id()}) {}

Execute::Execute(ComputeSet computeSet, const DebugContext&)
    : Program({.kind = Kind::Execute, .handle = computeSet.handle()}) {}

Repeat::Repeat(unsigned count, const Program& body, const DebugContext&)
    : Program({.kind = Kind::Repeat, .count = count}) {
  adopt(*node_, body.node());
}

If::If(const Tensor& predicate, const Program& trueBody, const Program& falseBody,
       const DebugContext& debugContext)
    : Program({Kind::If, debugContext.getPathName(), predicate}) {
  if (predicate.numElements() != 1 || predicate.elementType().isFloatingPoint()) {
    fail<control_program_error>("If: the predicate must be one bool or integer, not ",
                                predicate.elementType(), ' ', predicate.shapeToString());
  }
  adopt(*node_, trueBody.node());
  adopt(*node_, falseBody.node());
}

PrintTensor::PrintTensor(const Tensor& tensor) : PrintTensor("", tensor) {}

PrintTensor::PrintTensor(const std::string& title, const Tensor& tensor, const DebugContext&)
    : Program({Kind::Print, title, tensor}) {
  if (tensor.elementType() == QUARTER) fail<type_error>("PrintTensor cannot print quarter");
}

}  // namespace poplar::program
