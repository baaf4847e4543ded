#include "tile_map.hpp"

#include <queue>

namespace poplar::detail {

// Sweeps the variable once, with the assignments that cover the position in a heap, latest on top.
// A strided assignment is queued one interval at a time, so the memory follows the log's length.
void TileMap::settle() const {
  struct Piece {
    std::uint32_t begin;
    std::uint32_t assignment;
    std::uint32_t interval;
  };
  const auto starts_later = [](const Piece& a, const Piece& b) { return a.begin > b.begin; };
  const auto is_older = [](const Piece& a, const Piece& b) { return a.assignment < b.assignment; };
  const auto end_of = [&](const Piece& piece) {
    return piece.begin + log_[piece.assignment].block.length;
  };
  std::priority_queue<Piece, std::vector<Piece>, decltype(starts_later)> waiting;
  std::priority_queue<Piece, std::vector<Piece>, decltype(is_older)> covering;
  for (std::uint32_t i = 0; i < log_.size(); ++i) waiting.push({log_[i].block.offset, i, 0});

  std::vector<Range> settled;
  auto old = ranges_.begin();
  for (std::uint32_t position = 0; position < ranges_.back().end; position = settled.back().end) {
    while (!covering.empty() && end_of(covering.top()) <= position) covering.pop();
    while (!waiting.empty() && waiting.top().begin <= position) {
      const Piece piece = waiting.top();
      waiting.pop();
      covering.push(piece);
      const Block& block = log_[piece.assignment].block;
      if (block.stride > 0 && piece.interval + 1 < block.count) {
        waiting.push({piece.begin + block.stride, piece.assignment, piece.interval + 1});
      }
    }
    while (old->end <= position) ++old;
    Range next = *old;
    if (!covering.empty()) next = {end_of(covering.top()), log_[covering.top().assignment].tile};
    if (!waiting.empty()) next.end = std::min(next.end, waiting.top().begin);
    if (!settled.empty() && settled.back().tile == next.tile) settled.pop_back();
    settled.push_back(next);
  }
  ranges_ = std::move(settled);
  log_ = std::vector<Assignment>();
}

}  // namespace poplar::detail
