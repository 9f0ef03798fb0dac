import java.lang.reflect.Field;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Arrays;

/**
 * Runs the main class named by the first argument with the wildcard address redefined as loopback.
 *
 * <p>Beam's job, artifact and worker services bind every interface regardless of --job-host, and
 * they run any code that is sent to them. No option changes that, but they all ask the JVM for the
 * wildcard address, and the JVM keeps it in one field.
 */
public class Loopback {
  public static void main(String[] args) throws Exception {
    Field implementation = InetAddress.class.getDeclaredField("impl");
    implementation.setAccessible(true);
    Object addresses = implementation.get(null);
    Field wildcard = addresses.getClass().getDeclaredField("anyLocalAddress");
    wildcard.setAccessible(true);
    wildcard.set(addresses, InetAddress.getLoopbackAddress());
    if (!new InetSocketAddress(0).getAddress().isLoopbackAddress()) {
      throw new IllegalStateException("this Java cannot be restricted to the loopback interface");
    }
    Object mainArguments = Arrays.copyOfRange(args, 1, args.length);
    Class.forName(args[0]).getMethod("main", String[].class).invoke(null, mainArguments);
  }
}
