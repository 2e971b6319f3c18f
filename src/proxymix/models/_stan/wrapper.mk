# Read after CmdStan's makefile, for the compiler and the flags of the user's installation.
PROXYMIX_FLAGS = -w -fPIC -fvisibility=hidden

# The library has its own libstdc++, because Python may have loaded an older one than the compiler's.
ifeq ($(OS),Linux)
  PROXYMIX_LDFLAGS = -static-libstdc++ -Wl,--exclude-libs,ALL -Wl,--as-needed
endif

# CmdStan's build of SUNDIALS is not position-independent, so a shared library cannot link to it.
ifdef PROXYMIX_USES_SUNDIALS
  PROXYMIX_SUNDIALS = "$$PROXYMIX_BUILD_DIRECTORY/sundials.o"
  PROXYMIX_OBJECTS = $(SUNDIALS_CVODES) $(SUNDIALS_IDAS) $(SUNDIALS_KINSOL) $(SUNDIALS_NVECSERIAL)
endif

.PHONY: proxymix
proxymix:
ifdef PROXYMIX_USES_SUNDIALS
	$(CXX) -O$(O) $(PROXYMIX_FLAGS) $(CPPFLAGS_SUNDIALS) $(INC_SUNDIALS) -r -nostdlib \
		-include $(SUNDIALS)/include/stan_sundials_printf_override.hpp \
		-x c $(sort $(PROXYMIX_OBJECTS:.o=.c)) -o $(PROXYMIX_SUNDIALS)
endif
	$(CXX) $(CXXFLAGS) $(CPPFLAGS) $(PROXYMIX_FLAGS) -shared \
		"$$PROXYMIX_BUILD_DIRECTORY/wrapper.cpp" $(PROXYMIX_SUNDIALS) \
		$(LDFLAGS) $(PROXYMIX_LDFLAGS) $(LDLIBS) -o "$$PROXYMIX_BUILD_DIRECTORY/model.so"
