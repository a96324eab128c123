# The least time of quantreg's lasso for one fit, and the objective that it reaches.
# Arguments: a file of y and then X by columns, as doubles; n; p; the quantile; lambda; repeats.
suppressMessages(library(quantreg))
arguments <- commandArgs(TRUE)
numbers <- as.numeric(arguments[-1])
n <- numbers[1]; p <- numbers[2]; tau <- numbers[3]; lambda <- numbers[4]
data <- matrix(readBin(arguments[1], "double", n * (p + 1)), n)
y <- data[, 1]; X <- cbind(1, data[, -1])
seconds <- Inf
for (run in seq_len(numbers[5])) {
  # Its penalty is half of lambda times the l1 norm.
  time <- system.time(fit <- rq.fit.lasso(X, y, tau, lambda = c(0, rep(2 * lambda, p))))
  seconds <- min(seconds, time[["user.self"]] + time[["sys.self"]])
  if (seconds > 2) break
}
b <- fit$coefficients; r <- y - X %*% b
cat(seconds, format(sum(r * (tau - (r < 0))) + lambda * sum(abs(b[-1])), digits = 15), "\n")
