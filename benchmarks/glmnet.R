# Times glmnet for peers.py. Each line of input is a request, with tabs between its fields:
#   folder, variant, rows, columns, levels, tolerance, group size, l1 ratio, cap in seconds
# folder/in holds the levels, y and X by columns, as doubles. The coefficients go to folder/out,
# and the reply is the least time in seconds over a few quick runs, or of one slow run.
suppressMessages(library(glmnet))
input <- file("stdin", "r")
cat("ready\n")
while (length(line <- readLines(input, 1))) {
  request <- strsplit(line, "\t")[[1]]
  size <- as.numeric(request[3:5])
  data <- file(file.path(request[1], "in"), "rb")
  lambda <- readBin(data, "double", size[3])
  y <- readBin(data, "double", size[1])
  X <- matrix(readBin(data, "double", size[1] * size[2]), size[1])
  close(data)
  control <- list(thresh = as.numeric(request[6]), maxit = 1e8)
  times <- c()
  while (sum(times) < 0.02) {
    started <- Sys.time()
    fit <- glmnet(X, y, lambda = lambda, standardize = FALSE, intercept = FALSE,
                  type.gaussian = request[2], control = control)
    times <- c(times, as.numeric(Sys.time() - started, units = "secs"))
  }
  writeBin(as.vector(as.matrix(fit$beta)), file.path(request[1], "out"))
  cat(min(times), "\n")
}
