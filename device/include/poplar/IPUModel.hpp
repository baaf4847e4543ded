#pragma once

#include <cstdint>
#include <string>

#include "poplar/Device.hpp"

namespace poplar {

/// The figures of a machine to simulate. Change any of them before `createDevice`.
struct IPUModel {
  enum class RelativeSyncDelayType : std::uint8_t { AUTO, NO_DELAY };

  /// "ipu1", "ipu2" or "ipu21"; or, as an extension to Poplar, "mk1", "mk2", "bow" or "c600".
  explicit IPUModel(const std::string& version = "ipu2");

  /// Throws `invalid_machine_model` for figures that no machine could have.
  Device createDevice() const;

  std::string IPUVersion;
  unsigned numIPUs = 1;
  unsigned tilesPerIPU = 0;
  unsigned numWorkerContexts = 6;
  unsigned memoryBytesPerTile = 0;
  unsigned exchangeBytesPerCycle = 4;
  /// In bits.
  unsigned dataPathWidth = 64;
  /// In hertz.
  double tileClockFrequency = 0;
  /// Added to an exchange between IPUs.
  unsigned globalSyncCycles = 500;
  /// Added to every sync.
  unsigned minIPUSyncDelay = 0;
  /// `AUTO` adds a cycle to every sync for each 32 tiles of an IPU.
  RelativeSyncDelayType relativeSyncDelay = RelativeSyncDelayType::AUTO;
  /// Has no effect: codelets are always compiled for the host.
  bool compileIPUCode = true;
};

}  // namespace poplar
