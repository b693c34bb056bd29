#pragma once

#include "nn/tensors.h"

namespace supple::nn {

/// The probabilities [classes, rows] that best fit `wins` [classes, classes, rows], which says how
/// likely each class is to beat each other one, and is 0 on its diagonal.
///
/// This is the second method of Wu, Lin and Weng (2004). Each row stops where LIBSVM's does, at an
/// error of 0.005 / classes, since running on would change the third digit.
Tensor couple_pairs(const Tensor& wins);

}  // namespace supple::nn
