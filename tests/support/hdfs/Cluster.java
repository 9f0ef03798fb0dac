import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** Runs HDFS on loopback in the working directory, until standard input is closed. */
void main(String[] arguments) throws Exception {
  var configuration = new HdfsConfiguration();
  configuration.set("dfs.replication", "1");
  configuration.set("dfs.blocksize", "1m");
  configuration.set("dfs.datanode.hostname", "127.0.0.1");
  var builder = new MiniDFSCluster.Builder(configuration, new File("data").getAbsoluteFile());
  builder.nameNodeHttpPort(Integer.parseInt(arguments[0])).build().waitActive();
  Files.createFile(Path.of("ready"));
  System.in.read();
  Runtime.getRuntime().halt(0);
}
