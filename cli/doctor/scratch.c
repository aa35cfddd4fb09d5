/* A library for `memfeed doctor` to load and unload. */
char memfeed_scratch[1 << 20];
