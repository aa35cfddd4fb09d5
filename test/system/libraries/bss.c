/* A library whose .bss goes away with dlclose. */
char zeroes[1 << 20];
