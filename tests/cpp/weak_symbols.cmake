# The linker keeps any one copy of a weak function, so each must carry its instruction set's name.
execute_process(COMMAND ${NM} --defined-only --demangle ${OBJECTS} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)

set(entry_point "compiled_for<\\(isobatch::Isa\\)${ISA_NUMBER}>")
if(NOT symbols MATCHES "${entry_point}")
  message(FATAL_ERROR "The objects define no kernels for ${ISA}")
endif()

string(REGEX MATCHALL " W [^\n]*" shared "${symbols}")
list(FILTER shared EXCLUDE REGEX "${ISA}::|${entry_point}")
if(shared)
  list(REMOVE_DUPLICATES shared)
  list(JOIN shared "\n" lines)
  message(FATAL_ERROR "These weak functions are not specific to ${ISA}:\n${lines}")
endif()
