"""The constants that come from timing. Changing one changes a result only by rounding."""

# Blocks of rows: enough to hide the cost of a call, and little enough to stay in cache.
CPU_BLOCK_BYTES = 6 << 20
GPU_BLOCK_BYTES = 1 << 29
XLA_BLOCK_BYTES = 16 << 20  # XLA shares out each block among the cores
SPARSE_BLOCK_ENTRIES = 3 << 17
FEWEST_ROWS = 256  # blocks are a multiple of this
LONG_ROWS = 4096  # and longer ones of this
ROWS_FOR_MANY_COLUMNS = 2048  # adding up n×n results costs little beside products this long
MOST_ROWS_IN_FLOAT32 = 1 << 14  # a CPU adds up a block's runs one after another
STACK_SHARE = 16  # a block's bytes over the cells of the stacked problems that are solved at once

# Passes
COSTLY_PASS_CELLS = 1 << 19  # from these, a pass costs more than working out the likely error
FAN_IN = 32  # results in a running sum, whose rounding error grows with its length
FEWEST_LANES = 8  # beyond these, a lane for each 20 blocks keeps all of them under a tenth of X
BLOCKS_PER_LANE = 20
LANE_ROWS = 512  # a lane's share is a multiple of this
GLIBC_CHUNK_BYTES = 31 << 20  # the largest that raises its threshold for giving memory back
GPU_STEPS_PER_LOOK = 32  # each look at a flag waits for the device
CUPY_FOLDS = 256  # by this factor each stage of a reduction shortens a long axis

# Products. One long, thin product cannot fill the cores, so it is cut into a batch of runs.
SHORT_RUN, LONG_RUN = 256, 1024
CPU_SHORT_RUN_COLUMNS, GPU_SHORT_RUN_COLUMNS = 256, 32
CPU_PANEL, GPU_PANEL = 32, 256  # the least height of a band of a Gram matrix
XLA_PANEL_COLUMNS = 512  # fewer take one band, since each takes time to compile
XLA_TRANSPOSED_COLUMNS = 64  # from these, its fast float64 kernel needs a transposed copy
# Up to so many columns, one product with a few more beside them beats several products.
JOINED_COLUMNS, TORCH_JOINED_COLUMNS, XLA_JOINED_COLUMNS = 16, 64, 128

# NumPy
JOINED_ROWS, JOINED_CELLS = 1024, 1 << 15  # below either, calls cost more than a joined copy
RUNS_BY_CELLS = ((1024, 512), (3600, 256))  # by the result's cells, for BLAS's small kernels
RUN_FOR_MORE_CELLS = 128
SYRK_COLUMNS = 96  # from this many, syrk beats BLAS's kernels for small matrices
NARROW_COLUMNS = 16  # its inner loop is slow over rows shorter than this
TILE_CELLS = 8192  # so short rows are shifted this many cells at a time
TILED_COLUMNS = 512
EINSUM_CELLS = 4096  # beyond these, einsum beats vecdot down strided columns
OWN_THREADS_COLUMNS = 32  # from these, the small solve would wake BLAS's threads
CELLS_IN_THREADS = 1 << 23  # of the n×n matrices of all our threads; BLAS's own threads share one
SPARSE_CELLS_IN_THREADS = 1 << 26  # SciPy's products have no threads of their own
BLOCKED_INVERSE_COLUMNS = 48  # from these, blocks beat a general inverse of a triangle
THREADED_INVERSE_COLUMNS = 512
