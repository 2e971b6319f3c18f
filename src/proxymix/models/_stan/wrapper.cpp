// A C interface to two models written by stanc: the user's program, and its priors alone.

// TBB may require a newer libstdc++ than Python has loaded, so omit Stan's two uses of it in serial
// code: an autodiff stack for each thread, and the timers of `profile` blocks.
#define STAN_MATH_REV_CORE_INIT_CHAINABLESTACK_HPP
#define STAN_MATH_REV_CORE_PROFILING_HPP
#include <stan/model/model_header.hpp>

#include <stan/io/json/json_data.hpp>

#include <functional>
#include <string_view>

namespace stan::math {
struct profile_map {};
template <typename Scalar>
struct profile {
  profile(const std::string&, profile_map&) {}
};
}  // namespace stan::math

// Without the virtual methods of Stan's base class, only the variants used here are compiled.
namespace stan::model {
template <typename Derived>
struct static_base : prob_grad {
  using prob_grad::prob_grad;
};
}  // namespace stan::model
#define model_base_crtp static_base
#define final
#define USING_R  // omits the factory function, which the two models would both define
#define stan_model UserModel
#include "user.hpp"
#undef stan_model
#define stan_model PriorModel
#include "prior.hpp"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

using Eigen::VectorXd;

enum Operation { LOG_DENSITY, GRADIENT, CONSTRAIN, TRANSFORM, GENERATE, UNCONSTRAIN };

stan::math::ChainableStack autodiff_stack;
std::string returned_text;

const char* return_text(const std::string& text) { return (returned_text = text).c_str(); }

struct Model {
  virtual ~Model() = default;
  virtual std::vector<std::string> list_names(Operation operation) const = 0;
  virtual VectorXd apply(Operation operation, VectorXd& point) const = 0;
};

template <typename Generated>
struct GeneratedModel : Model {
  Generated model;

  explicit GeneratedModel(stan::io::var_context& data) : model(data, /*seed=*/0) {}

  std::vector<std::string> list_names(Operation operation) const override {
    std::vector<std::string> names;
    if (operation == LOG_DENSITY) {
      names.push_back("lp__");
    } else if (operation == GRADIENT || operation == UNCONSTRAIN) {
      model.unconstrained_param_names(names, false, false);
    } else {
      model.constrained_param_names(names, operation != CONSTRAIN, operation == GENERATE);
    }
    return names;
  }

  VectorXd apply(Operation operation, VectorXd& point) const override {
    auto log_density = [this](auto u) {
      return model.template log_prob</*propto=*/false, /*jacobian=*/true>(u);
    };
    VectorXd result(1);
    if (operation == LOG_DENSITY) {
      result[0] = log_density(point);
    } else if (operation == GRADIENT) {
      double value;
      stan::math::gradient(log_density, point, value, result);
    } else if (operation == UNCONSTRAIN) {
      model.unconstrain_array(point, result);
    } else {
      // The point is the seed, so generated quantities do not depend on the order of the calls.
      std::string_view bytes(reinterpret_cast<char*>(point.data()), point.size() * sizeof(double));
      auto rng = stan::services::util::create_rng(std::hash<std::string_view>()(bytes), 0);
      model.write_array(rng, point, result, operation != CONSTRAIN, operation == GENERATE);
    }
    return result;
  }
};

}  // namespace

// Sets `model`, and returns null; or returns the error in `json`.
EXPORT const char* create_model(const char* json, int is_prior, Model** model) try {
  std::istringstream stream(json);
  stan::json::json_data data(stream);
  *model = is_prior ? static_cast<Model*>(new GeneratedModel<PriorModel>(data))
                    : new GeneratedModel<UserModel>(data);
  return nullptr;
} catch (const std::exception& error) {
  return return_text(error.what());
}

EXPORT void delete_model(Model* model) { delete model; }

// Returns the names of the results of `operation`, separated by spaces.
EXPORT const char* list_names(const Model* model, Operation operation) {
  std::string text;
  for (const auto& name : model->list_names(operation)) text += name + " ";
  return return_text(text);
}

// Fills a row of `results` for each row of `points`, and returns null or the first error.
// With `skips_rejections`, the row of a point that Stan rejects is left unchanged.
EXPORT const char* apply_to_rows(const Model* model, Operation operation, const double* points,
                                 size_t row_count, size_t column_count, double* results,
                                 int skips_rejections) {
  for (size_t row = 0; row < row_count; ++row) {
    VectorXd point = VectorXd::Map(points + row * column_count, column_count);
    try {
      VectorXd result = model->apply(operation, point);
      VectorXd::Map(results + row * result.size(), result.size()) = result;
    } catch (const std::domain_error& error) {
      if (!skips_rejections) return return_text(error.what());
    } catch (const std::exception& error) {
      return return_text(error.what());
    }
  }
  return nullptr;
}
