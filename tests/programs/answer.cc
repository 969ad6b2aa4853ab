// A library whose builds differ in one constant, and so have the same layout.

#ifdef ASKS
extern "C" int ASKS();
extern "C" int NAME() { return ASKS(); }
#else
extern "C" int NAME() { return VALUE; }
#endif
