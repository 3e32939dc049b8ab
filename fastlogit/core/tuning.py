"""The costs, and the thresholds that choose among routes. None changes the model, or the tolerance that is promised.

A method's inner constants, such as when one solve ends, stay in its file.

Work is counted in units of a quarter of a nanosecond on one Zen 5 core. Names in brackets are problems of
bench/suite/fit.py, workloads of docs/benchmarks.md, or tests of bench/test_kernels.py. [awkward] is random
problems like those of tests/test_sweep.py. A heading's name holds for the numbers that give none.
"""

# ---- The work of the kernels [bench/test_kernels.py]. core/costs.py has the formulas.

DENSE_ENTRY_WORK = 0.8  # to read an entry in a pass
DENSE_OUTPUT_WORK = 0.2  # to multiply it, for each output
DENSE_ROW_WORK = 12.0  # for each row and output: the loss and its derivatives
SPARSE_BINARY_ENTRY_WORK = 6.0
SPARSE_ENTRY_WORK = 12.0  # with several outputs, plus 1 for each
SPARSE_ROW_WORK = 20.0
CODE_WORK = 4.0  # for one level of a row, with one output
ANCHOR_WORK = 2.0  # to move the anchor of one coefficient
FLOW_WORK = 4.0  # to add up one dual slope
LINK_ROW_WORK = 20.0  # one compiled link on one score

GRAM_COPY_WORK = 4.0  # to centre and scale one entry of a row
GRAM_PRODUCT_WORK = 0.018  # for each entry of a row's outer product, in dense tiles
GRAM_PADDING = 8  # columns' worth of fixed work in each row
GRAM_SPARSE_PRODUCT_WORK = 3.0  # the same, entry by entry in a sparse row
GRAM_DRAW_WORK = 5.0  # to weigh and draw one row
GRAM_CALL_WORK = 500.0  # for each Gram matrix, however small
FACTOR_ENTRY_WORK = 15.0  # to assemble and copy an entry of a Hessian
FACTOR_CUBIC_WORK = 0.03  # times the order cubed: Cholesky

READ_BYTE_WORK = 1.0  # blocks: 4 GB/s, which only the fastest readers beat [bench/large_data.py]
READ_AHEAD_MIN_SHARE = 0.3  # of the arithmetic's time; reading ahead takes a thread from that [bench/large_data.py]
DASK_ROUND_WORK = 4e7  # the scheduler's ten milliseconds, for which every worker waits [bench/large_data.py]
STEP_OVERHEAD_WORK = 1e5  # the interpreter's share of an iteration [tiny]
FIT_OVERHEAD_WORK = 4e6  # ... and of a whole fit [spambase-small]
LINE_SEARCH_WORK = 1e6  # the interpreter's share of an exact line search [wide]

# ---- A device, taken to move 1 TB and make 2.5e12 float64 multiply-adds a second. No GPU has been measured.

DEVICE_LATENCY_WORK = 2e6  # of any pass: half a millisecond to launch its operations and wait for its sums
DEVICE_ENTRY_WORK = 0.1  # to widen an entry and read it twice
DEVICE_PRODUCT_WORK = 0.0016  # one multiply-add of a matrix product
DEVICE_ROW_WORK = 1.5  # for each row and output: the loss and its derivatives, an operation at a time
DEVICE_GRAM_COPY_WORK = 0.3  # to centre and weigh one entry of a row
DEVICE_SUBSAMPLE_LATENCIES = 5  # that a pass must cost before a subsample's passes are much quicker
DEVICE_CHUNK_NUMBERS = 2**25  # 256 MB in float64, which takes about as long to work on as to launch

# ---- Splitting work [tall]

MIN_PART_WORK = 400_000  # a part of under 100 microseconds does not repay waking a thread [tiny]
CALL_WORK = 8e8  # of one thread in one kernel call: a fifth of a second, so that Ctrl-C is heard
BLOCK_BYTES = 32_768  # a block of rows is read twice, and should still be in the first-level cache [tall]
SUMS_WORK_RATIO = 4  # a pass must cost this many times the clearing and adding of its parts' sums [tfidf-softmax]
SUMS_BYTES_RATIO = 4  # past FREE_PARTS parts, X must be this many times the size of their sums
FREE_PARTS = 3  # which SUMS_BYTES_RATIO does not limit

# ---- Memory. These are promises of docs/deployment.md and docs/large-data.md, not measurements.

FREE_BYTES = 4 * 2**20  # any fit may take this much, however small X is
WORKING_SHARE = 0.6  # of X's bytes: for a Hessian, or for copies of some columns together with their Hessian
MAX_HESSIAN_BYTES = 2**31  # the safe method's limit
PIECE_SHARE = 1 / 16  # of `working_memory`: for the sample of blocks, and for one piece of them
BLOCKS_WORKING_SHARE = 1 / 4  # of `working_memory`: for a Hessian, and for the gathered columns of a working set
ARCHIVE_SHARE = 1 / 8  # of `working_memory`: for the fits of a search; the rest go to a temporary file
DASK_SAMPLE_SHARE = 1 / 32  # of the rows, at most, travel to the client to give it a start

# ---- Empty sparse columns are dropped, which copies X, if all three of these hold [hashed]

EMPTY_MIN_FEATURES = 2000  # there are more columns than this
EMPTY_COEFFICIENT_WEIGHT = 8  # the coefficients, times this, outnumber the entries
EMPTY_MAX_USED_SHARE = 0.7  # at most this share of the columns is in use

# ---- Some columns of a table with codes are copied as sparse rows, if they hold few of its entries [frame]

CODED_SPARSE_SHARE = 1 / 3
CODED_SAMPLE_ROWS = 500  # from which that share is judged
CODED_COPY_BYTES = 2**26  # that a copy of all its columns may take, for epochs under an L1 penalty

# ---- Choosing a method

DENSE_CG_PASSES = 60  # what conjugate gradients may be expected to need on dense columns [embed-f32]
SPARSE_CG_PASSES = 15  # sparse columns are closer to orthogonal [counts]
FULL_HESSIAN_SHARE = 0.25  # of those passes, where diagonal blocks or a working set compete [many-classes]
FREE_WORK = 2e6  # half a millisecond, which is never worth saving [tiny]
SMALL_HESSIAN_WORK = 4e6  # with a cheaper exact Hessian, a ridge fit is compiled whole [spambase-small]
SMALL_L1_PASS_WORK = 4e6  # likewise an L1 fit with a cheaper pass [leukemia-l1]
TINY_PASS_WORK = 4e5  # with cheaper passes, a fit and its finish are one call of compiled code [tiny]
TINY_COEFFICIENT_WORK = 20.0  # is added to those for each coefficient
TINY_SOLVE_HESSIAN_WORK = 1e6  # the most that a Hessian may cost there
TINY_HESSIAN_WORK = 3e5  # an exact Hessian this cheap is built at every step [tiny]
FULL_PRECISION_WORK = 5e7  # an unpenalised fit whose exact Hessian is this cheap goes to rounding error
FULL_PRECISION_GAP = 1e-14  # relative, for such a fit
TINY_GAP_FACTOR = 1e-4  # tiny fits go this much further than asked, for the cost of about one step
WORKING_SET_MIN_FEATURES = 100  # with fewer, a working set saves nothing [l1-wide]
SHORTCUT_MIN_ITER = 10  # someone who allows fewer iterations gets plain Newton steps

# ---- Handing over to the next method [awkward]

# A method hands over once it has used HANDOVER_PASSES plus the work of HANDOVER_STEPS steps of a later one.
HANDOVER_PASSES = 40
HANDOVER_STEPS = 2
SAFE_CG_STEP_PASSES = 50  # what a step of safe conjugate gradients counts for in that rule
MOST_INEXACT_PASSES = 280  # after these, an exact Hessian takes over if it costs BEARABLE_HESSIAN_WORK or less
BEARABLE_HESSIAN_WORK = 1.2e9  # about 3,000 coefficients
FAST_ITERATIONS = 25  # after which a safe method takes over
SAFE_ITERATIONS = 60  # after which any further safe method does
HANDOVER_FAILURES = 4  # a fast method hands over to a safe one after this many failed steps or finishes [credit-raw]
SAFE_CG_FACTOR = 5  # conjugate gradients are the first safe method if an exact Hessian costs this many of their solves
SAFE_FREE_WORK = 2e8  # added to SAFE_CG_FACTOR's solves: a twentieth of a second
CONFIRMATION_SHARE = 0.25  # of the work so far: an exact Hessian this cheap confirms conjugate gradients' estimate

# ---- Sampled Hessians [tall]

SAMPLE_ROWS_PER_COLUMN = 16  # a sample this size shrinks the gap about as many times per step [embed-f32]
SAMPLE_ROWS_PER_SOFTMAX_COLUMN = 8  # [fashion]
SAMPLE_PASS_SHARE = 1 / 3  # of a pass, plus SAMPLE_FREE_WORK, is always worth spending on a larger sample [tall]
SAMPLE_FREE_WORK = 5e5  # [spambase-small]
SAMPLE_MAX_SHARE = 0.6  # of the rows; a larger sample takes them all
ROUGH_SAMPLE_SHARE = 0.4  # far from the optimum, a Hessian soon goes out of date, so fewer rows will do [fashion]
ROUGH_MIN_COLUMNS = 100  # with fewer, a rough sample saves too little
ROUGH_MIN_ROWS_PER_COLUMN = 3  # a rough sample with fewer is nearly singular
CHUNK_MIN_DRAWS = 16  # from each piece of blocks
CHUNK_MAX_DRAWS_PER_COLUMN = 1000  # from all pieces; more saves no pass [bench/large_data.py]

# ---- Starts [tall]

SUBSAMPLE_SHARE = 1 / 16  # of the rows [tall]
SUBSAMPLE_ROWS_PER_COEFFICIENT = (8, 300)  # at least and at most
SUBSAMPLE_MIN_ROWS = 2000  # in the sample
SUBSAMPLE_MAX_SHARE = 0.2  # of the rows; a larger sample saves too little
SUBSAMPLE_MIN_PASS_WORK = 1e6  # below this the interpreter's overhead outweighs the saving
ROW_SPACE_MIN_FEATURES = 100  # [wide]
ROW_SPACE_MAX_ROWS = 1000  # past this, the rows' Gram matrix costs more passes than conjugate gradients need
ROW_SPACE_MAX_ROWS_PER_FEATURE = 0.5  # so that the problem at least halves
ROW_SPACE_BYTES = 32  # for each pair of rows

# Dual epochs are sure to be quick while SDCA's condition number for a row, weight * |x|^2 / alpha, is small on average.
DUAL_MAX_CONDITION = 1e13  # on separable rows it hardly matters, and only float32 sets this limit [tfidf-weak]
DUAL_ANCHORED_CONDITION = 20.0  # from here on their common columns are anchored, which copies X's values [counts]
DUAL_LEAST_SHORTENING = 0.4  # of the rows' squared lengths, for anchors to be worth that [tfidf]
# Levels cannot be anchored. Their limit is on the condition number times the null model's curvature, and is lower
# where each level has many rows, since conjugate gradients then do well [frame, frame-strong].
DUAL_MAX_CODED_CURVATURE = (6.0, 0.7)
DUAL_TALL_ROWS_PER_LEVEL = 5
DUAL_MAX_EPOCHS = 150  # the route is left as soon as its rate cannot finish in these more
# Dense rows need about DUAL_DENSE_EPOCHS[0] + [1] * condition epochs at worst [probe-strong], and far fewer if they are
# nearly separable [banking-embed]. So a trial is worth up to DUAL_TRIAL_SHARE of what the other route would cost.
DUAL_DENSE_EPOCHS = (8.0, 2.5)
DUAL_MAX_SOFTMAX_EPOCHS = 240  # conjugate gradients take up to 900 passes where epochs take that many
DUAL_GATHER_OUTPUTS = 10  # gathering a Fortran-ordered row costs an epoch as much as this many outputs
DUAL_TRIAL_SHARE = 0.1
DUAL_MIN_STEP_PASSES = 3  # where a Hessian of dense rows costs less than this, epochs are not tried
DUAL_RIVAL_HESSIANS = 1.0  # that other route is taken to cost this many Hessians [embed-f32]
DUAL_RIVAL_PASSES = (3, 25)  # ... and this many passes, for two classes and for more [fashion]
DUAL_MAX_PARTS = 4  # each thread's updates are damped by their number, so more add epochs as fast as they shorten them
# A sparse or narrow epoch gains less from a thread than a pass does. The second share is for dense rows under a strong
# penalty [probe-strong].
DUAL_PART_WORK_SHARES = (1 / 8, 1 / 2)
DUAL_FREQUENT_MERGE_WORK = 100  # times the coefficients: an epoch this costly can afford several merges [tfidf]
DUAL_MERGES = 4  # in such an epoch
DUAL_SIGMA_PER_THREAD = 0.67  # CoCoA+'s sigma' with frequent merges; 1 is always safe [tfidf]
DUAL_REVISIT_CONDITION = 0.5  # with a smaller condition number no row gets more updates [probe-strong]
DUAL_DUPLICATES_CONDITION = 50.0  # with a larger one, equal rows among the hard ones step together [tfidf-weak]
DUAL_HARD_ROW = 6.0  # a row with this many times the mean gap is hard
DUAL_HARD_SHARE = 0.5  # of the gap: if the hard rows hold this much, they get more updates [news20-tfidf]
DUAL_REVISITS = 3  # more updates for each of them, and twice as many in each further round
DUAL_REVISIT_SHARE = 0.5  # of one thread's rows: until there have been this many updates, hard rows are chosen again
DUAL_STRIP_MAX_LENGTH = 60  # entries: a binary model steps shorter rows in strips [frame-strong]
DUAL_STRIP_SPREAD = 1.5  # the most that a strip's rows, times the standard deviation of their cosines, may be
DUAL_QUICK_RATE = 0.33  # strips whose epochs shrink the gap to less get no more updates
DUAL_ROWS_PER_RUN_STEP = 12_000  # rows are shuffled in runs, which are one longer for each this many [nsmc-chars]
DUAL_LONGEST_RUN = 32

# ---- Many binary models on the same rows [cooking-labels]

BATCH_MIN_EPOCHS = 12  # batches are not tried where fitting one by one costs fewer
BATCH_MIN_PASS_WORK = 1e5  # for less than one full batch
BATCH_MODELS = 16  # that share their epochs. They fill a cache line in float32; more would wait longer for the slowest.

# ---- Conjugate gradients [counts]

CG_DATA_SHARE = 0.1  # of the Hessian in the preconditioner; a fifth to a half fewer products than 1 [counts]
CG_FLOAT32_MIN_WORK = 1e5  # of a pass; below it float32 products save nothing
CG_SKIPPING_MIN_WORK = 2e5  # of a pass; above it, products skip rows with curvature * |x|^2 far below alpha
CG_THINNING_MIN_WORK = 1e6  # of a pass; above it, fast products skip those with curvature * |x|^2 < alpha
CG_FLAT_SHARE = 0.03  # of the mean curvature: a row with more is never skipped
CG_MIN_SKIPPED_SHARE = 0.1  # of the rows; fewer are not worth skipping
CG_CURVATURE_MEMORY = 0.3  # the last point's share in the curvature; it saves a tenth to a half [imdb-counts]
CG_BLOCK_ROWS_PER_COLUMN = 30  # drawn for the block of a fast method
CG_BLOCK_POOL = 50  # times as many rows are enough to draw those from
CG_POOLED_ROWS_PER_COLUMN = 6  # drawn for the block that a softmax's classes share
CG_POOLED_PASSES = 20  # that this block may cost
CG_POOLED_JITTER = 1e-4  # of its diagonal, which covers float32's rounding
CG_BLOCK_PASSES = 4  # that it may cost a fast method, which then needs a fifth to two thirds fewer products [frame]
CG_BLOCK_COLUMNS = 200  # the most that get an exact block in the safe preconditioner
CG_CLASS_ROWS_PER_COLUMN = 3  # drawn for each class's own block [weak-softmax]
CG_PROXIMAL_PATIENCE = 12  # times their work, before L1 or bounds get those blocks, whose steps are dear [l1-softmax]

# ---- A softmax's exact Hessian on the coefficients in use [l1-softmax]

MEMBER_PRODUCT_WORK = 0.06  # for each row and each entry of it, in float64
MEMBER_FACTORINGS = 6  # that a step counts for: about three, which only one thread works on
MEMBER_CREDIT_PASSES = 200  # that it may cost at once, since the fast method has spent about as many

# ---- Working sets

WORKING_SET_FIRST_SIZE = 50  # [l1-wide]
WORKING_SET_ROWS_PER_FEATURE = 50  # tall data may add a feature for each 50 rows at once
WORKING_SET_NEARLY_ACTIVE = 0.8  # features whose gradient is this share of their L1 strength are included [l1-sparse]
WORKING_SET_MAX_SHARE = 0.6  # of X, that a working set may copy

# ---- Compiled paths [sms-path, spambase-path]

FACE_MEMBER_WORK = 100.0  # of a step, for each coefficient in use
FACE_SOLVE_WORK = 0.6  # ... and for each pair of them
FACE_PAIR_WORK = 0.08  # of a dense Hessian, for each row and pair
FACE_SPARSE_FACTOR = 3.5  # of a sparse softmax's, over a Gram matrix's: it visits a row for each of its entries
FACE_CUBIC_WORK = 0.03  # of its factor
FACE_MAX_SIZE = 2000  # coefficients in use
FACE_HESSIAN_PASSES = (10, 100)  # that a Hessian may cost, on a coarse grid and on a fine one, where it lasts longer
FACE_FREE_WORK = 2e7  # added to those: what a fit spends in the interpreter on another route
PATH_MAX_SMALL_PASS_WORK = 1.6e7  # with cheaper passes, a thread does better on a piece of its own
PATH_PIECE_POINTS = 20  # the fewest for a thread of their own, which must start cold
PATH_PIECE_WORK = 8e6  # ... and the least work in one pass for each of them
# Piece i of n ends at the share (i / n)^power, since later points cost more: much more if working sets grow.
PATH_PIECE_POWERS = (0.75, 0.33)
FINE_GRID_RATIO = 1.3  # between neighbouring strengths
STRETCH_MAX_POINTS = 32  # that are examined together
STRETCH_BYTES = 2**24  # that their slopes and gradients may take, however small X is
STRETCH_MAX_RATIO = 3.5  # of the strengths that share a working set
STRETCH_GROWTH = 3  # a working set adds at most this many columns for each one in use
STRETCH_FREE_WORK = 1.5e4  # ... or as many as add this to a pass
STRETCH_COPY_BYTES = 2**25  # beside larger passes, the interpreter costs little
SPARSE_COPY_BYTES = 36  # for each entry: by rows, by columns and in the lists of a Hessian

# ---- Searches

GUIDE_ROWS_PER_COEFFICIENT = 10  # with more, one fold's path predicts the next one's [bench/search.py]
FOLD_MAX_SMALL_PASS_WORK = 4e6  # smaller folds run side by side, as wide sparse ones do
FOLD_MAX_THREADS_EACH = 4  # they do so only while there are at most this many threads for each fold

# ---- The check for separation [bench/inference.py]

SEPARATION_FREE_WORK = 4e8  # a tenth of a second
SEPARATION_FREE_BYTES = 1e8  # for rows in memory
SEPARATION_PASSES = 5  # beyond SEPARATION_FREE_WORK, that a Hessian may cost: about half of a fit's

# ---- Stochastic descent [bench/sgd.py]

SGD_CALL_WORK = CALL_WORK / 4  # shuffled steps take several times as long as a pass over the same rows
SGD_ROW_OVERHEAD = 50  # work to fetch a shuffled row and its label
SGD_MERGE_WORK = 4  # work to average one entry of a replica
SGD_LOCAL_WORK_PER_MERGE = 2  # a thread that takes whole batches must work this many times its merge
SGD_SHARED_WORK_PER_MERGE = 4  # likewise one that shares each batch
SGD_ROUND_WORK_PER_MERGE = 16  # likewise in each round, if an epoch is to have several
SGD_ROUND_WORK = 1e5  # added to that: the interpreter's share of a round
SGD_ROUNDS = 4  # merges in an epoch, or one for each thread if that is more; each stops all threads
SGD_PLAIN_REPLICAS = 4  # the most that are averaged where merges are too costly for momentum
SGD_MIN_LOCAL_STEPS = 32  # each thread needs this many steps an epoch, or averaging wastes them
SGD_BLOCK_ENTRIES = 1_000_000  # bounds a thread's scores, however large the batch
SGD_GATHERED_ROWS = 64  # dense rows copied together into a block that stays in cache
SGD_COPIED_ENTRIES = 65_536  # a piece of a dense matrix that stays in cache while it is transposed
SGD_COPY_SPEEDUP = 8  # a plain copy of the table over an indexed one, entry for entry
SGD_SWEPT_FEATURES_PER_ENTRY = 4  # averaging sweeps this many features in the time that a step takes per entry
SGD_SWEPT_FEATURES_PER_STEP = 256  # ... and this many in a step's fixed time
SGD_ROWS_PER_SHUFFLED_RUN = 16_000  # with more rows, neighbours stay together, since they are fetched together
SGD_MAX_SHUFFLED_RUN = 4  # the most neighbours that do, so that a batch still mixes several runs
SGD_FIT_OUTLIER_WORK = 2e8  # multiply-adds in one Newton step on the outliers, of which a fit takes dozens
SGD_STREAM_OUTLIER_WORK = 1e7  # less in a stream, where every call pays it
SGD_OUTLIER_ENTRIES = 4_000_000  # bounds the dense block that holds them to 32 MB
