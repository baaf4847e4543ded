#pragma once

#include <cstddef>
#include <vector>

#include "poplar/Device.hpp"

namespace poplar {

class DeviceManager {
 public:
  static DeviceManager createDeviceManager() { return {}; }

  /// For `TargetType::IPU` there are none, and a line on `std::cerr` says why. The other types give
  /// one simulator.
  std::vector<Device> getDevices(TargetType type, unsigned numIPUs) const;
  /// Of hardware, which this library cannot drive.
  std::size_t getNumDevices() const { return 0; }
};

}  // namespace poplar
