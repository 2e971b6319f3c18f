// Many priors in one program, because each compilation is slow. The data give each parameter's
// size, and a size of 0 removes it.
functions {
  #include densities.stanfunctions
}
data {
  int n_half, n_truncated, n_brms, n_uniform, n_vague, n_custom, n_flat, n_scale;
  int n_centered, n_child, n_walk, n_matrix, n_simplex, n_ordered, n_corr, n_written;
  int has_constant, has_first_step, index;
  real y, threshold;
}
parameters {
  vector<lower=0>[n_half] half;
  array[n_truncated] real<lower=1, upper=3> truncated;
  vector<lower=0>[n_brms] brms;
  vector<lower=-2, upper=8>[n_uniform] uniform;
  vector<lower=0>[n_vague] vague;
  vector<lower=0, upper=1>[n_custom] custom;
  vector[n_flat] flat;
  vector<lower=0>[n_scale] scale;
  vector<multiplier=prod(scale)>[n_centered] centered;
  vector<lower=1>[n_child] child;
  vector[n_walk] walk;
  array[n_matrix] matrix[2, 3] table;
  array[n_simplex] simplex[3] weights;
  ordered[n_ordered] sorted;
  array[n_corr] cholesky_factor_corr[3] factor;
  vector<lower=0, upper=1>[n_written] written;
}
transformed parameters {
  real lprior = 0;
  real<lower=0> spread = prod(scale);
  lprior += student_t_lpdf(brms | 3, 0, 2.5) - n_brms * student_t_lccdf(0 | 3, 0, 2.5);
}
model {
  half ~ cauchy(0, 5);
  if (has_constant) target += n_half * log(2);
  for (k in 1 : n_truncated) truncated[k] ~ normal(0, 2) T[1, 3];
  target += lprior;
  vague ~ gamma(0.001, 0.001);
  for (k in 1 : n_custom) custom[k] ~ triangular();
  target += normal_lpdf(scale | 0, 2) + normal_lpdf(centered | 0, spread);
  child ~ normal(0, spread);
  if (has_first_step) walk[1] ~ normal(0, 3);
  for (k in 2 : n_walk) walk[k] ~ normal(walk[k - 1], 0.5);
  for (k in 1 : n_matrix) to_vector(table[k]) ~ normal(linspaced_vector(6, 1, 6) + 10 * k, 0.1);
  for (k in 1 : n_simplex) weights[k] ~ dirichlet([1, 2, 3]');
  sorted ~ std_normal();
  for (k in 1 : n_corr) factor[k] ~ lkj_corr_cholesky(2);
  target += 3 * sum(log(written));
  profile("likelihood") {
    real mu = sum(uniform) + sum(flat) + [0, 0][index];
    if (mu > threshold) reject("mu exceeds the threshold");
    y ~ normal(mu, 1);
  }
}
generated quantities {
  real replicate = normal_rng(sum(uniform), 1);
}
