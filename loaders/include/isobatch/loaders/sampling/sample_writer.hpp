#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "isobatch/core/buffer.hpp"
#include "isobatch/core/column.hpp"
#include "isobatch/loaders/batch.hpp"
#include "isobatch/loaders/collator.hpp"
#include "isobatch/loaders/sampling/sample.hpp"

namespace isobatch {

/// By field of a schema, its values in the whole graph, as a column of one graph. A field without
/// a column is int64, and takes the sample's own values: its ends if it is offset, else its ids.
using GraphColumns = std::vector<std::optional<Column>>;

/// What a padded batch holds in the slots of the seeds or links that a short sample lacks.
enum class Filling : std::uint8_t {
  None,     ///< The rows that follow: neighbours of the seeds, and padding.
  Repeats,  ///< Repeats of the sample's own, which the masks hide. See `repeats.hpp`.
  StandIn,  ///< The same, and the masks hide the sample too: it stands in for one without inputs.
};

/// Writes a sample as a batch in one pass: each field's rows are gathered straight into their final
/// buffer, and padded as a `Collator` pads. Thread-safe.
///
/// The schema's dimensions are the sample's node types, then its edge types, then its lists.
class SampleWriter {
 public:
  /// Without `padding`, a batch is as large as its sample. `Skip` applies to clusters only. There
  /// are no outputs of the kind `Increments`, and a `Ptr` needs a sample of one graph.
  SampleWriter(std::shared_ptr<const Schema> schema, const std::optional<Padding>& padding,
               std::vector<Output> outputs);

  /// Throws `OverSizeError` for a sample that the strategy cannot fit.
  [[nodiscard]] Batch write(Sample sample, const GraphColumns& columns,
                            Filling filling = Filling::None) const;

 private:
  void check_arguments(const Sample& sample, const GraphColumns& columns) const;
  void fit(Sample& sample, std::span<const std::int64_t> reserved, OverSizeStrategy strategy,
           Batch& batch) const;
  [[nodiscard]] SampleCapacity capacity_for(const Sample& sample,
                                            std::span<const std::int64_t> reserved,
                                            OverSizeStrategy strategy) const;
  /// By dimension: the rows that repeats of the seeds will take.
  [[nodiscard]] std::vector<std::int64_t> repeats_of(const Sample& sample, Filling filling) const;
  [[nodiscard]] std::int64_t fill_up(Sample& sample) const;

  std::shared_ptr<const Schema> schema_;
  std::shared_ptr<const std::vector<Output>> outputs_;
  std::optional<Budget> budget_;
  OverSizeStrategy over_size_ = OverSizeStrategy::Error;
  BufferPool pool_;
};

/// The rows of each of those dimensions.
[[nodiscard]] std::vector<std::int64_t> sizes_of(const Sample& sample);

}  // namespace isobatch
