#include "products.h"
#include <stddef.h>
ProductKernel fj_product_kernel(int dtype, const Product *p, int has_numpy) { return NULL; }
