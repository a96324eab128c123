# Times glmnet for likelihoods.py. Each line of input is a request, with tabs between its fields:
#   folder, family, variant, rows, columns, levels, columns of y, group size, tolerance
# folder/in holds the levels, then y and X by columns, as doubles. folder/out gets, for each level
# and each response, the intercept and the slopes. The reply is the processor time in seconds.
suppressMessages(library(glmnet))
input <- file("stdin", "r")
cat("ready\n")
while (length(line <- readLines(input, 1))) {
  request <- strsplit(line, "\t")[[1]]
  family <- request[2]
  variant <- request[3]
  size <- as.numeric(request[4:7])
  data <- file(file.path(request[1], "in"), "rb")
  lambda <- readBin(data, "double", size[3])
  y <- drop(matrix(readBin(data, "double", size[1] * size[4]), size[1]))
  X <- matrix(readBin(data, "double", size[1] * size[2]), size[1])
  close(data)
  if (family == "cox") colnames(y) <- c("time", "status")
  arguments <- list(X, y, family = family, lambda = lambda, standardize = FALSE,
                    thresh = as.numeric(request[9]), maxit = 1e8)
  if (variant == "bound") arguments$type.logistic <- "modified.Newton"
  if (variant == "grouped") arguments$type.multinomial <- "grouped"
  if (variant == "cv") arguments$foldid <- (seq_len(size[1]) - 1) %% 10 + 1
  seconds <- system.time(fit <- do.call(if (variant == "cv") cv.glmnet else glmnet, arguments))
  if (variant == "cv") fit <- fit$glmnet.fit
  coefs <- if (is.list(fit$beta)) {
    do.call(rbind, lapply(seq_len(size[4]), function(k) rbind(fit$a0[k, ], as.matrix(fit$beta[[k]]))))
  } else as.matrix(rbind(if (is.null(fit$a0)) 0 else fit$a0, fit$beta))
  writeBin(as.vector(coefs), file.path(request[1], "out"))
  cat(seconds[[1]] + seconds[[2]], "\n")
}
