#include <algorithm>
#include <numeric>
#include <set>

#include "passes.hpp"

namespace poplar::detail {
namespace {

/// Positions in the steps of all programs, laid end to end. Both ends count.
struct Lifetime {
  std::size_t first;
  std::size_t last;
};

/// A variable is a temporary if every program writes each element before it reads it. It is then
/// live from a write to the last use of what was written. Any other variable is always live.
class Liveness {
 public:
  Liveness(const GraphState& graph, const Executable& executable)
      : lifetimes(graph.variables.size()),
        graph_(graph),
        steps_(executable.steps),
        is_kept_(graph.variables.size()) {
    for (const InitialValue& value : graph.initial_values) keep(value.region);
    for (const auto& [handle, region] : graph.host_writes) keep(region);
    for (const auto& [handle, region] : graph.host_reads) keep(region);
    for (const Instructions& program : executable.programs) {
      written_ = {};
      program_start_ = timeline.size();
      follow(program);
    }
    for (std::size_t v = 0; v < lifetimes.size(); ++v) {
      std::vector<Lifetime> merged;
      for (const Lifetime& next : lifetimes[v]) {
        if (merged.empty() || next.first > merged.back().last) merged.push_back(next);
        merged.back().last = std::max(merged.back().last, next.last);
      }
      lifetimes[v] = is_kept_[v] ? std::vector<Lifetime>() : merged;
    }
  }

  /// The step at each position.
  std::vector<std::uint32_t> timeline;
  /// By variable, in order; none if it is always live.
  std::vector<std::vector<Lifetime>> lifetimes;

 private:
  /// What is certain to have been written in this run.
  struct Written {
    std::set<std::uint32_t> variables;
    ElementSet parts;
  };
  struct Loop {
    std::size_t start;
    /// The lifetimes that began before the loop and are used in it.
    std::set<std::pair<std::uint32_t, std::size_t>> carried;
  };

  void keep(const Region& region) {
    for (const Block& block : region.blocks) is_kept_[block.variable] = true;
  }

  void use(std::uint32_t variable, bool starts_afresh) {
    const std::size_t now = timeline.size();
    std::vector<Lifetime>& own = lifetimes[variable];
    if (own.empty() || own.back().first < program_start_ || starts_afresh)
      own.push_back({now, now});
    own.back().last = now;
    const auto loop = std::ranges::upper_bound(loops_, own.back().first, {}, &Loop::start);
    if (loop != loops_.end()) loop->carried.emplace(variable, own.size() - 1);
  }

  void take(std::uint32_t number) {
    const Step& step = steps_[number];
    std::set<std::uint32_t> read;
    for (const Block& block : step.reads.blocks) {
      if (is_kept_[block.variable]) continue;
      if (read.insert(block.variable).second) use(block.variable, false);
      is_kept_[block.variable] =
          !written_.variables.contains(block.variable) && !written_.parts.contains(block);
    }
    std::map<std::uint32_t, std::size_t> counts;
    for (const Block& block : step.writes.blocks) counts[block.variable] += block.size();
    for (const auto& [variable, count] : counts) {
      const bool is_whole = count == graph_.variables[variable].size;
      if (is_whole) written_.variables.insert(variable);
      use(variable, is_whole && branches_ == 0 && !read.contains(variable));
    }
    for (const Block& block : step.writes.blocks) {
      if (!is_kept_[block.variable] && !written_.variables.contains(block.variable)) {
        written_.parts.insert(block);
      }
    }
    timeline.push_back(number);
  }

  // NOLINTBEGIN(misc-no-recursion): programs have a limited depth.
  void follow_either(const Instructions& one, const Instructions& other) {
    const Written before = written_;
    ++branches_;
    follow(one);
    const Written first = std::exchange(written_, before);
    follow(other);
    --branches_;
    std::erase_if(written_.variables, [&](auto v) { return !first.variables.contains(v); });
    written_.parts = before.parts;
  }

  void follow(const Instructions& program) {
    for (const Instruction& instruction : program) {
      if (instruction.kind != Instruction::Kind::Repeat) take(instruction.step);
      if (instruction.kind == Instruction::Kind::Step) continue;
      if (instruction.kind == Instruction::Kind::If || instruction.count == 0) {
        follow_either(instruction.body, instruction.otherwise);
        continue;
      }
      loops_.push_back({timeline.size(), {}});
      follow(instruction.body);
      for (const auto& [variable, i] : loops_.back().carried) {
        lifetimes[variable][i].last = timeline.size() - 1;
      }
      loops_.pop_back();
    }
  }
  // NOLINTEND(misc-no-recursion)

  const GraphState& graph_;
  const std::vector<Step>& steps_;
  std::vector<bool> is_kept_;
  Written written_;
  std::vector<Loop> loops_;
  std::size_t program_start_ = 0;
  int branches_ = 0;
};

template <typename Visit>
void for_each_share(const Variable& variable, const Visit& visit) {
  std::uint64_t begin = 0;
  for (const auto& [end, tile] : variable.tiles.ranges()) {
    visit(tile, (end - std::exchange(begin, end)) * size_of(variable.type));
  }
}

std::uint64_t amount_on(const TileAmounts& amounts, std::uint32_t tile) {
  const auto found = std::ranges::find(amounts, tile, &TileAmount::tile);
  return found != amounts.end() ? found->amount : 0;
}

void list_fullest_tile(const GraphState& graph, const Liveness& liveness, std::size_t position,
                       Executable& executable) {
  const std::uint32_t fullest = executable.footprint.fullest_tile;
  auto& contents = executable.footprint.fullest_tile_contents;
  const auto covers = [&](const Lifetime& l) { return l.first <= position && position <= l.last; };
  for (std::size_t v = 0; v < graph.variables.size(); ++v) {
    const auto& lifetimes = liveness.lifetimes[v];
    if (!lifetimes.empty() && std::ranges::none_of(lifetimes, covers)) continue;
    contents.push_back({graph.variables[v].name, 0});
    for_each_share(graph.variables[v], [&](std::uint32_t tile, std::uint64_t bytes) {
      if (tile == fullest) contents.back().bytes += bytes;
    });
  }
  contents.push_back({"(vertices)", 0});
  for (const Step& step : executable.steps) {
    contents.back().bytes += amount_on(step.vertex_bytes, fullest);
  }
  if (position < liveness.timeline.size()) {
    const Step& step = executable.steps[liveness.timeline[position]];
    contents.push_back(
        {"(exchange buffers of " + step.profile.name + ')', amount_on(step.buffer_bytes, fullest)});
  }
  std::erase_if(contents, [](const auto& use) { return use.bytes == 0; });
  std::ranges::sort(contents, [](const auto& a, const auto& b) {
    return std::tie(b.bytes, a.name) < std::tie(a.bytes, b.name);
  });
}

void measure_tiles(const GraphState& graph, const Liveness& liveness, Executable& executable) {
  std::vector<std::uint64_t> live(graph.target.getNumTiles());
  const auto add = [&](std::uint32_t tile, std::uint64_t bytes) { live[tile] += bytes; };
  const auto remove = [&](std::uint32_t tile, std::uint64_t bytes) { live[tile] -= bytes; };
  std::vector<std::vector<std::uint32_t>> born(liveness.timeline.size());
  std::vector<std::vector<std::uint32_t>> dying(liveness.timeline.size());
  for (std::uint32_t v = 0; v < graph.variables.size(); ++v) {
    if (liveness.lifetimes[v].empty()) for_each_share(graph.variables[v], add);
    for (const Lifetime& lifetime : liveness.lifetimes[v]) {
      born[lifetime.first].push_back(v);
      dying[lifetime.last].push_back(v);
    }
  }
  for (const Step& step : executable.steps) {
    for (const auto& [tile, bytes] : step.vertex_bytes) add(tile, bytes);
  }

  auto& footprint = executable.footprint;
  footprint.tile_bytes = live;
  footprint.max_tile_bytes = std::ranges::max(live);
  std::size_t fullest_position = liveness.timeline.size();
  footprint.fullest_tile = std::ranges::max_element(live) - live.begin();
  for (std::size_t position = 0; position < liveness.timeline.size(); ++position) {
    Step& step = executable.steps[liveness.timeline[position]];
    for (const std::uint32_t v : born[position]) for_each_share(graph.variables[v], add);
    for (const auto& [tile, bytes] : step.buffer_bytes) add(tile, bytes);
    std::ranges::transform(live, footprint.tile_bytes, footprint.tile_bytes.begin(),
                           std::ranges::max);
    const auto fullest = std::ranges::max_element(live);
    step.profile.max_tile_bytes = std::max(step.profile.max_tile_bytes, *fullest);
    if (*fullest > footprint.max_tile_bytes) {
      footprint.max_tile_bytes = *fullest;
      footprint.fullest_tile = fullest - live.begin();
      fullest_position = position;
    }
    for (const auto& [tile, bytes] : step.buffer_bytes) remove(tile, bytes);
    for (const std::uint32_t v : dying[position]) for_each_share(graph.variables[v], remove);
  }
  list_fullest_tile(graph, liveness, fullest_position, executable);
}

void share_buffers(const GraphState& graph, const Liveness& liveness, Executable& executable) {
  std::vector<std::pair<std::size_t, std::uint32_t>> by_birth;
  by_birth.reserve(graph.variables.size());
  for (std::uint32_t v = 0; v < graph.variables.size(); ++v) {
    by_birth.emplace_back(liveness.lifetimes[v].empty() ? 0 : liveness.lifetimes[v][0].first, v);
  }
  std::ranges::sort(by_birth);
  std::multimap<std::size_t, std::uint32_t> busy_until;
  std::multimap<std::size_t, std::uint32_t> idle_by_size;
  auto& sizes = executable.buffer_sizes;
  executable.buffer_of_variable.resize(graph.variables.size());
  for (const auto& [birth, v] : by_birth) {
    while (!busy_until.empty() && busy_until.begin()->first < birth) {
      const std::uint32_t freed = busy_until.extract(busy_until.begin()).mapped();
      idle_by_size.emplace(sizes[freed], freed);
    }
    const std::size_t bytes = graph.variables[v].size * size_of(graph.variables[v].type);
    const auto fitting = idle_by_size.lower_bound(bytes);
    std::uint32_t buffer = sizes.size();
    if (fitting != idle_by_size.end()) {
      buffer = idle_by_size.extract(fitting).mapped();
    } else {
      sizes.push_back(bytes);
    }
    executable.buffer_of_variable[v] = buffer;
    if (!liveness.lifetimes[v].empty())
      busy_until.emplace(liveness.lifetimes[v].back().last, buffer);
  }
}

}  // namespace

void plan_memory(const GraphState& graph, Executable& executable) {
  const Liveness liveness(graph, executable);
  measure_tiles(graph, liveness, executable);
  share_buffers(graph, liveness, executable);
}

}  // namespace poplar::detail
