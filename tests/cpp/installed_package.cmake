# Installs the build, then builds and runs the examples against that installation alone.
set(work ${BUILD}/installed_package)
file(REMOVE_RECURSE ${work})

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${work}/prefix)
run(${CMAKE_COMMAND} -S ${EXAMPLE} -B ${work}/build -G ${GENERATOR}
    -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_PREFIX_PATH=${work}/prefix)
run(${CMAKE_COMMAND} --build ${work}/build)
# The test passes on the output of the last two, which a failure before them prevents.
run(${work}/build/stream_epoch)
run(${work}/build/pack_and_pad)
run(${work}/build/pool_neighbors)
