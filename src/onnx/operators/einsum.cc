// Einsum. Operands are contracted in pairs from the left, each pair by one batched GEMM.

#include <algorithm>
#include <cctype>

#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

/// A letter for each axis. The axes of an ellipsis are -1, -2, ... from its end.
using Labels = std::vector<int>;

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

int64_t position(const Labels& labels, int label) {
  return std::ranges::find(labels, label) - labels.begin();
}

Labels operator+(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct Term {
  Tensor value;
  Labels labels;

  Shape dims(const Labels& wanted) const {
    Shape shape;
    for (const int label : wanted) shape.push_back(value.dim(position(labels, label)));
    return shape;
  }

  Tensor ordered(const Labels& order) const {
    Axes permutation;
    for (const int label : order) permutation.push_back(position(labels, label));
    return transpose(value, permutation);
  }
};

Labels parse(std::string_view text, int64_t ellipsis_rank) {
  Labels labels;
  const size_t ellipsis = text.find("...");
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == ellipsis) {
      for (int64_t label = -ellipsis_rank; label < 0; ++label) labels.push_back(label);
      i += 2;
    } else if (const auto letter = static_cast<unsigned char>(text[i]); std::isalpha(letter) != 0) {
      labels.push_back(letter);
    } else {
      throw Error(str("the term '", text, "' may hold only letters and one ellipsis"));
    }
  }
  return labels;
}

/// `x` under the labels in `text`. A label that is repeated takes the diagonal.
Term read_term(const Tensor& x, std::string_view text) {
  const Term all{x, parse(text, x.rank() - std::ssize(parse(text, 0)))};
  const ir::Message otherwise =
      message("the term '", text, "' does not suit the shape ", x.shape());
  if (std::ssize(all.labels) != x.rank()) throw Error(otherwise.to_string());
  Labels distinct;
  std::vector<ops::Subscript> subscripts;
  for (int64_t axis = 0; const int label : all.labels) {
    if (!has(distinct, label)) distinct.push_back(label);
    subscripts.emplace_back(position(distinct, label));
    x.builder().require(eq(x.dim(axis++), all.dims({label}).front()), otherwise);
  }
  return distinct == all.labels ? all : Term{gather(x, subscripts, all.dims(distinct)), distinct};
}

/// `term`, summed over the labels that are not `needed`.
Term keep_only(const Term& term, const Labels& needed) {
  Axes axes;
  Labels kept;
  for (const int label : term.labels) {
    has(needed, label) ? kept.push_back(label) : axes.push_back(position(term.labels, label));
  }
  return {squeeze(sum(term.value, axes), axes), kept};
}

/// The product of two terms, summed over the labels that are not `needed`.
Term contract(const Term& left, const Term& right, const Labels& needed) {
  // A label of length 1 broadcasts, so it may as well be missing from its term.
  Labels shared;
  for (const int label : left.labels) {
    if (!has(right.labels, label)) continue;
    if (left.dims({label}) != Shape{1} && right.dims({label}) != Shape{1}) shared.push_back(label);
  }
  const Term a = keep_only(left, needed + shared);
  const Term b = keep_only(right, needed + shared);
  Labels batch, rows, inner, columns;
  for (const int label : a.labels) {
    (!has(b.labels, label) ? rows : has(needed, label) ? batch : inner).push_back(label);
  }
  for (const int label : b.labels) {
    if (!has(a.labels, label)) columns.push_back(label);
  }
  for (const int label : inner) {
    a.value.builder().require(
        eq(a.dims({label}).front(), b.dims({label}).front()),
        message("cannot sum over axes of ", a.dims(inner), " and of ", b.dims(inner)));
  }
  const auto matrices = [&](const Term& term, const Labels& first, const Labels& second) {
    return reshape(
        term.ordered(batch + first + second),
        joined({term.dims(batch), {product(term.dims(first)), product(term.dims(second))}}));
  };
  const Tensor x = matrices(a, rows, inner);
  const Tensor y = matrices(b, inner, columns);
  const Tensor z = inner.empty() ? x * y : matmul(x, y);
  return {
      reshape(z, joined({part(z.shape(), 0, std::ssize(batch)), a.dims(rows), b.dims(columns)})),
      batch + rows + columns};
}

Results import_einsum(const Node& node) {
  std::string equation = node.text("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string sources = equation.substr(0, arrow) + ",";
  if (std::ranges::count(sources, ',') != node.input_count()) {
    throw Error(str("the equation '", equation, "' does not suit ", node.input_count(), " inputs"));
  }
  std::vector<Term> terms;
  Labels all;
  // Each term is checked before the next input's rank is chosen, so the choices do not multiply.
  for (size_t start = 0; std::ssize(terms) < node.input_count();) {
    const Tensor x = node.input(static_cast<int>(terms.size()));
    const size_t end = sources.find(',', start);
    terms.push_back(read_term(x, std::string_view(sources).substr(start, end - start)));
    all = all + terms.back().labels;
    start = end + 1;
  }

  // Without an arrow, the result has the ellipsis and then the letters that appear once.
  std::string target = "...";
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (std::ranges::count(sources, letter) == 1) target += letter;
  }
  if (arrow != std::string::npos) target = equation.substr(arrow + 2);
  const Labels wanted = parse(target, all.empty() ? 0 : -std::ranges::min(all));
  for (const int label : wanted) {
    if (!has(all, label) || std::ranges::count(wanted, label) > 1) {
      throw Error(
          str("the result of '", equation, "' has a letter twice, or one that no input has"));
    }
  }

  Term result = terms.front();
  for (size_t next = 1; next < terms.size(); ++next) {
    Labels needed = wanted;
    for (size_t later = next + 1; later < terms.size(); ++later) {
      needed = needed + terms[later].labels;
    }
    result = contract(result, terms[next], needed);
  }
  return keep_only(result, wanted).ordered(wanted);
}

}  // namespace

Table einsum_operators() { return {{"Einsum", import_einsum}}; }

}  // namespace supple::importer
