#pragma once

#include <memory>

#include "poplar/Target.hpp"

namespace poplar {

/// A simulated machine. Each engine that is loaded on it has memory of its own.
class Device {
 public:
  /// No device: it cannot be attached, and has no target.
  Device() = default;
  static Device createCPUDevice();

  /// Whether there is a device. A simulator is never busy, and runs without this call too.
  bool attach() const { return target_ != nullptr; }
  void detach() const {}
  /// Differs between the devices of a process.
  unsigned getId() const { return id_; }
  const Target& getTarget() const;

 private:
  friend struct IPUModel;
  explicit Device(const Target& target);

  std::shared_ptr<const Target> target_;
  unsigned id_ = 0;
};

}  // namespace poplar
