# A user's schema, for the tests of tine::CapnpMessage.

@0xb3c1e57a90d4f268;

annotation namespace @0xb9c6f99ebf805f2c (file) :Text;
$namespace("tine::test");

struct Job {
  name @0 :Text;
  priority @1 :Int32 = 5;
  payload @2 :Data;
  next @3 :Job;
}

struct Other {
  name @0 :Text;
}

struct Marks {
  voids @0 :List(Void);
  nested @1 :List(List(Void));
  empties @2 :List(Empty);
  more @3 :List(Marks);

  struct Empty {}
}
