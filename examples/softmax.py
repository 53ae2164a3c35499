"""Calls libnnpack through ctypes. Usage: softmax.py LIBRARY"""

import ctypes
import sys

library = ctypes.CDLL(sys.argv[1])
library.nnp_status_string.restype = ctypes.c_char_p
library.nnp_initialize()

row = (ctypes.c_float * 4)(1, 2, 3, 4)
status = library.nnp_softmax_output(ctypes.c_size_t(1), ctypes.c_size_t(len(row)), row, row, None)
if status != 0:
    sys.exit(library.nnp_status_string(status).decode())
print([round(probability, 4) for probability in row])
