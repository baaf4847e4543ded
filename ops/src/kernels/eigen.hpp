#pragma once

// Eigen's templates differ by instruction set, so each set gets a namespace of its own.
#define ISOBATCH_JOIN(a, b) a##b
#define ISOBATCH_EIGEN_FOR(isa) ISOBATCH_JOIN(isobatch_eigen_, isa)
#define Eigen ISOBATCH_EIGEN_FOR(ISOBATCH_ISA)
#define EIGEN_DONT_PARALLELIZE
#define EIGEN_FAST_MATH 0

#include <Eigen/Core>
